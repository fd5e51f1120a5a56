//! One interface to an SRP channel and an NVMe I/O queue, for tests that keep many commands outstanding.

use bareib_nvme_layout::{IoOpcode, Status};
use bareib_storage::Protocol;
use bareib_test_support::connection::Connection;
use bareib_test_support::disk::SECTOR;
use bareib_test_support::nvmeof::{ENTRIES, NvmeSession, build_in_capsule_sgl, build_io, build_keyed_sgl};
use bareib_test_support::srp::{Buffer, READ, SrpSession, WRITE, build_cdb};
use bareib_verbs::Wait;

use crate::fixture::Pair;

const TASK_SET_FULL: [u8; 3] = [0xff, 0x28, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Read,
    /// A write whose data the target fetches with an RDMA read.
    Write,
    /// A write with SRP immediate data or NVMe in-capsule data.
    ImmediateWrite,
}

/// The status of a command. Any other status fails the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// TASK SET FULL, or Namespace Not Ready with neither DNR nor CRD.
    Retry,
}

pub enum TestInitiator {
    Srp(Box<SrpSession>),
    Nvme(Box<NvmeSession>),
}

impl TestInitiator {
    pub async fn connect(wait: Wait, pair: &Pair<'_>, protocol: Protocol) -> Self {
        match protocol {
            Protocol::Srp => Self::Srp(Box::new(super::srp::session(wait, pair).await)),
            _ => Self::Nvme(Box::new(NvmeSession::start(wait, pair.a, pair.b).await)),
        }
    }

    /// The maximum number of outstanding commands.
    pub fn get_depth(&self) -> usize {
        match self {
            Self::Srp(session) => session.login_response.credits() as usize,
            Self::Nvme(_) => usize::from(ENTRIES) - 1,
        }
    }

    pub fn get_connection(&self) -> &Connection {
        match self {
            Self::Srp(session) => session,
            Self::Nvme(session) => &session.io,
        }
    }

    /// Sends a command for `data.len()` bytes at byte `offset` of `lun`, and returns its tag. Its buffer is at the same
    /// `offset` of the MR, and starts with `data`.
    pub fn send(&self, transfer: Transfer, lun: u8, offset: usize, data: &[u8]) -> u64 {
        let (lba, len, is_write) = ((offset / SECTOR) as u64, data.len(), transfer != Transfer::Read);
        let memory = &self.get_connection().memory;
        memory.write(offset, data).unwrap();
        match self {
            Self::Srp(session) => {
                let buffer = match transfer {
                    Transfer::ImmediateWrite => Buffer::Immediate(data),
                    _ => Buffer::Direct(offset, len),
                };
                let cdb = build_cdb(if is_write { WRITE } else { READ }, lba, len / SECTOR);
                session.send(&session.build_command(lun, cdb, is_write, &buffer))
            }
            Self::Nvme(session) => {
                let (sgl, capsule_data) = match transfer {
                    Transfer::ImmediateWrite => (build_in_capsule_sgl(0, len), data),
                    _ => (build_keyed_sgl(memory.remote(), offset, len), &[][..]),
                };
                let command = build_io(if is_write { IoOpcode::WRITE } else { IoOpcode::READ }, lun, lba, len);
                session.io.send(command.with_descriptor(sgl), capsule_data).into()
            }
        }
    }

    /// Returns the tag and the outcome of the next response.
    pub async fn receive(&self, wait: Wait) -> (u64, Outcome) {
        match self {
            Self::Srp(session) => {
                let iu = session.receive(wait).await;
                let outcome = match iu.outcome() {
                    Ok(()) => Outcome::Success,
                    Err(TASK_SET_FULL) => Outcome::Retry,
                    Err(status) => panic!("expected GOOD or TASK SET FULL, received {status:02x?}"),
                };
                (iu.response().tag(), outcome)
            }
            Self::Nvme(session) => {
                let completion = session.io.try_receive(wait).await.unwrap();
                let outcome = match completion.status() {
                    Status::SUCCESS => Outcome::Success,
                    Status::NAMESPACE_NOT_READY => Outcome::Retry,
                    status => panic!("expected success or Namespace Not Ready, received {status:?}"),
                };
                assert_eq!((completion.do_not_retry(), completion.retry_delay()), (false, 0));
                (completion.id().into(), outcome)
            }
        }
    }

    /// Sends a command as [`Self::send`] does, and returns its outcome, which must be the next response.
    pub async fn execute(&self, wait: Wait, transfer: Transfer, lun: u8, offset: usize, data: &[u8]) -> Outcome {
        let expected_tag = self.send(transfer, lun, offset, data);
        let (tag, outcome) = self.receive(wait).await;
        assert_eq!(tag, expected_tag);
        outcome
    }
}
