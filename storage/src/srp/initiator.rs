//! An initiator with one channel and one command at a time: enough to check a target from firmware.

use bareib_cm::{Connect, Failure, Identifier, Manager};
use bareib_mad::wire::{PathRecord, fill};
use bareib_verbs::driver::Driver;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{
    BufferPool, Cq, CqConfig, Direction, Guid, Pd, Qp, QpConfig, QpKind, QpSizes, Remote, SendRequest, Wait,
};

use super::wire::{
    Command, Descriptor, Format, Kind, LoginRejection, LoginRequest, LoginResponse, Rejection, Response,
};
use crate::lun_set::LunSet;

/// Holds a command with one descriptor, or a response with the longest sense data.
const IU_BYTES: usize = 320;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const INQUIRY: [u8; 2] = [0x12, 0];
const READ_CAPACITY_16: [u8; 2] = [0x9e, 0x10];
const UNIT_ATTENTION: u8 = 6;
/// How many unit attentions a command is sent again after.
const MAX_ATTENTION_RETRIES: usize = 4;

/// Where a command's data is, in a region that the target may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    /// It has none.
    None,
    /// The target writes up to this many bytes there.
    Into(Remote, u32),
    /// The target reads this many bytes from there.
    From(Remote, u32),
}

/// Why a login or a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InitiatorError {
    /// A verb failed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// The connection manager refused a call.
    #[error(transparent)]
    Connection(#[from] bareib_cm::Error),
    /// A work request failed.
    #[error(transparent)]
    Transport(#[from] bareib_verbs::Failure),
    /// The target rejected the login.
    #[error("the target refused the login: {0:?}")]
    Refused(Rejection),
    /// The answer was missing or malformed.
    #[error("the target did not answer as SRP says")]
    NoAnswer,
    /// The command failed.
    #[error("the command ended with status {status:#04x}, sense key {key:#x}, code {code:#04x}/{qualifier:#04x}")]
    Status {
        /// Its SCSI status.
        status: u8,
        /// The sense key.
        key: u8,
        /// The additional sense code.
        code: u8,
        /// That code's qualifier.
        qualifier: u8,
    },
}

/// A session with an SRP target.
pub struct Initiator<D: Driver> {
    id: Identifier<D>,
    qp: Qp<'static, D>,
    cq: Cq<D>,
    pool: BufferPool<D>,
    tag: u64,
    probed_luns: LunSet,
}

impl<D: Driver> Initiator<D> {
    /// Logs in to the bareib target on the card with GUID `card`, at the end of `path`.
    pub async fn log_in(
        wait: Wait,
        cm: &'static Manager<D>,
        pd: &Pd<D>,
        path: PathRecord,
        card: Guid,
    ) -> Result<Self, InitiatorError> {
        let (cq, pool) =
            (cm.device().create_cq(wait, CqConfig::new(2)).await?, cm.device().create_pool(wait, 2, IU_BYTES).await?);
        let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), &cq)).await?.into_static();
        let login = LoginRequest::new()
            .with_max_iu_len(IU_BYTES as u32)
            .with_formats(Format::DIRECT.bit())
            .with_initiator(u128::from(path.source_gid().guid().0).to_be_bytes())
            .with_target_extension(card.0)
            .with_target_controller(card);
        let is_accepted = |answer: LoginResponse| answer.kind() == Kind::LOGIN_RESPONSE && answer.credits() != 0;
        match cm.connect(wait, *qp, &Connect::new(super::service(card), path).with_private_data(&login.0)).await {
            Ok((id, reply)) if LoginResponse::read(&reply.private_data()).is_some_and(is_accepted) => {
                let mut session = Self { id, qp, cq, pool, tag: 0, probed_luns: LunSet::default() };
                // The target takes a session that does not start a scan at once for a reconnection.
                session.send_probe(wait, 0, INQUIRY).await?;
                Ok(session)
            }
            Err(Failure::Rejected(reject)) => {
                let rejection =
                    LoginRejection::read(&reject.private_data()).filter(|it| it.kind() == Kind::LOGIN_REJECTION);
                Err(rejection.map_or(InitiatorError::NoAnswer, |it| InitiatorError::Refused(it.reason())))
            }
            Err(Failure::Local(error)) => Err(error.into()),
            _ => Err(InitiatorError::NoAnswer),
        }
    }

    /// Reads or writes `blocks` blocks from block `first`, as `data` faces. A write is forced to the medium.
    pub async fn transfer(
        &mut self,
        wait: Wait,
        lun: u8,
        first: u64,
        blocks: u32,
        data: Transfer,
    ) -> Result<(), InitiatorError> {
        const READ_16: [u8; 2] = [0x88, 0];
        const WRITE_16_FUA: [u8; 2] = [0x8a, 0x08];
        let opcode = if let Transfer::From(..) = data { WRITE_16_FUA } else { READ_16 };
        let mut bytes = opcode.into_iter().chain(first.to_be_bytes()).chain(blocks.to_be_bytes());
        self.command(wait, lun, core::array::from_fn(|_| bytes.next().unwrap_or(0)), data).await
    }

    /// Runs a SCSI command, again if it meets a unit attention.
    ///
    /// The first for each LUN follows an INQUIRY and a READ CAPACITY, which a RAM disk requires.
    pub async fn command(&mut self, wait: Wait, lun: u8, cdb: [u8; 16], data: Transfer) -> Result<(), InitiatorError> {
        if !self.probed_luns.contains(lun) {
            self.send_probe(wait, lun, INQUIRY).await?;
            self.send_probe(wait, lun, READ_CAPACITY_16).await?;
            self.probed_luns.add(lun);
        }
        self.execute_command(wait, lun, cdb, data).await
    }

    /// Sends a command with an allocation length of 0. A LUN that fails it gives the caller's command the same status.
    async fn send_probe(&mut self, wait: Wait, lun: u8, opcode: [u8; 2]) -> Result<(), InitiatorError> {
        match self.execute_command(wait, lun, fill(opcode), Transfer::None).await {
            Err(InitiatorError::Status { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    async fn execute_command(
        &mut self,
        wait: Wait,
        lun: u8,
        cdb: [u8; 16],
        data: Transfer,
    ) -> Result<(), InitiatorError> {
        let mut attentions = 0;
        loop {
            let outcome = self.qp.device().timeout(wait, COMMAND_TIMEOUT, self.exchange(wait, lun, cdb, data)).await;
            match outcome.unwrap_or(Err(InitiatorError::NoAnswer)) {
                Err(InitiatorError::Status { key: UNIT_ATTENTION, .. }) if attentions < MAX_ATTENTION_RETRIES => {
                    attentions += 1
                }
                outcome => return outcome,
            }
        }
    }

    async fn exchange(&mut self, wait: Wait, lun: u8, cdb: [u8; 16], data: Transfer) -> Result<(), InitiatorError> {
        self.tag += 1;
        let command = Command::new().with_kind(Kind::COMMAND).with_tag(self.tag).with_lun([0, lun, 0, 0, 0, 0, 0, 0]);
        let (command, at, len) = match data {
            Transfer::None => (command, Remote::default(), 0),
            Transfer::Into(at, len) => (command.with_in_format(Format::DIRECT), at, len),
            Transfer::From(at, len) => (command.with_out_format(Format::DIRECT), at, len),
        };
        // After an exchange that had no answer, the card still has the buffers.
        let (mut request, receive_buffer) = self.pool.take().zip(self.pool.take()).ok_or(InitiatorError::NoAnswer)?;
        request.set_len(Command::SIZE + Descriptor::SIZE)?;
        let (head, tail) = request.split_at_mut(Command::SIZE);
        head.copy_from_slice(&command.with_cdb(cdb).0);
        tail.copy_from_slice(&Descriptor::new().with_address(at.address).with_key(at.key).with_length(len).0);
        self.qp.post_receive([receive_buffer]).map_err(bareib_verbs::Error::from)?;
        self.qp.post_send([SendRequest::send(request)]).map_err(bareib_verbs::Error::from)?;

        let mut answer = None;
        for _ in [Direction::Send, Direction::Receive] {
            let mut completion = self.cq.next(wait).await?;
            completion.result?;
            answer = answer.or(completion.received().and_then(|_| completion.buffers.pop()));
        }
        let answer = answer.ok_or(InitiatorError::NoAnswer)?;
        let response = Response::read(&answer).filter(|it| (it.kind(), it.tag()) == (Kind::RESPONSE, self.tag));
        let sense = |index: usize| answer.get(Response::SIZE + index).copied().unwrap_or(0);
        match response.ok_or(InitiatorError::NoAnswer)?.status() {
            0 => Ok(()),
            status => {
                Err(InitiatorError::Status { status, key: sense(2) & 0xf, code: sense(12), qualifier: sense(13) })
            }
        }
    }

    /// Ends the session.
    pub async fn log_out(self, wait: Wait) -> Result<(), InitiatorError> {
        Ok(self.id.disconnect_and_wait(wait, *self.qp).await?)
    }
}
