//! An SRP channel that sends any IU, valid or not, and counts its credits.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use bareib_cm::{Connect, Failure};
use bareib_storage::srp::wire::{
    Command, Descriptor, Format, Function, Indirect, Kind, LoginRequest, LoginResponse, Rejection,
};
use bareib_verbs::Wait;

use super::iu::*;
use super::response::{ResponseIu, parse_rejection};
use crate::connection::{Connection, ConnectionConfig, Fallible, Resources};
use crate::disk::{RAM_LUN, SECTOR, SLOW_LUN};
use crate::{Node, build_path};

/// The default MR holds 4 MiB of data, and then the indirect descriptor table.
const DATA_SIZE: usize = 4 << 20;
const TABLE_SIZE: usize = 64 << 10;
const UNIT_ATTENTION: u8 = 6;

/// Builds a CM request for the SRP service of `target`.
pub fn build_cm_request(initiator: Node, target: Node) -> Connect<'static> {
    Connect::new(bareib_storage::srp::service(target.device.guid()), build_path(initiator.port(), target.port()))
}

/// Builds a login request like that of Linux.
pub fn build_login(initiator: Node, target: Node) -> LoginRequest {
    build_anonymous_login(target.device.guid())
        .with_tag(77)
        .with_formats(Format::DIRECT.bit() | Format::INDIRECT.bit())
        .with_initiator(u128::from(initiator.port().guid.0).to_be_bytes())
}

/// A command's data buffer. A segment is an offset into the session's MR and a length.
#[derive(Clone, Debug)]
pub enum Buffer<'a> {
    /// No data.
    None,
    /// One segment.
    Direct(usize, usize),
    /// The segments of a descriptor table, and how many of them the IU also lists. It needs an MR of the default size.
    Indirect(Vec<(usize, usize)>, usize),
    /// Data in the IU.
    Immediate(&'a [u8]),
}

/// One logged-in channel. It dereferences to its [`Connection`].
///
/// A `try_` method returns an error when the connection fails, and the others panic.
pub struct SrpSession {
    connection: Connection,
    /// The target's login response.
    pub login_response: LoginResponse,
    /// The request limit. It is negative after more IUs than the target allows.
    pub credits: Cell<i64>,
    immediate_offset: usize,
    last_tag: Cell<u64>,
}

impl Deref for SrpSession {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl SrpSession {
    /// Adds a channel to those that `initiator` has to `target`.
    pub async fn start(wait: Wait, initiator: Node, target: Node) -> Self {
        Self::log_in(wait, initiator, target, build_login(initiator, target).with_multichannel(1)).await.unwrap()
    }

    /// Logs in with `request`. The error holds SRP's reason, if the target sent one.
    pub async fn log_in(
        wait: Wait,
        initiator: Node,
        target: Node,
        request: LoginRequest,
    ) -> Result<Self, Option<Rejection>> {
        Self::connect(wait, initiator, build_cm_request(initiator, target), request).await
    }

    /// Like [`Self::log_in`], with the CM request `connect`.
    pub async fn connect(
        wait: Wait,
        initiator: Node,
        connect: Connect<'_>,
        request: LoginRequest,
    ) -> Result<Self, Option<Rejection>> {
        let resources = Resources::for_one_connection(wait, initiator, DATA_SIZE + TABLE_SIZE).await;
        let result = Self::establish(wait, resources, ConnectionConfig::default(), connect, request).await;
        result.map_err(|failure| parse_rejection(&failure, request.tag()))
    }

    /// Logs in with the caller's `resources` and `config`.
    pub async fn establish(
        wait: Wait,
        resources: Rc<Resources>,
        config: ConnectionConfig,
        connect: Connect<'_>,
        request: LoginRequest,
    ) -> Result<Self, Failure> {
        let connect = connect.with_private_data(&request.0);
        let (connection, reply) = Connection::open(wait, resources, config, &connect).await?;
        let login_response = LoginResponse::read(&reply.private_data()).unwrap();
        assert_eq!((login_response.kind(), login_response.tag()), (Kind::LOGIN_RESPONSE, request.tag()));
        Ok(Self {
            connection,
            login_response,
            credits: Cell::new(login_response.credits().into()),
            immediate_offset: request.immediate_offset().into(),
            last_tag: Cell::new(0),
        })
    }

    fn allocate_tag(&self) -> u64 {
        self.last_tag.update(|tag| tag + 1);
        self.last_tag.get()
    }

    /// Builds a command IU with a new tag. The data goes to the target if `is_data_out`.
    pub fn build_command(&self, lun: u8, cdb: [u8; 16], is_data_out: bool, buffer: &Buffer<'_>) -> Vec<u8> {
        self.attach_buffer(build_command_header(lun, &cdb).with_tag(self.allocate_tag()), is_data_out, buffer)
    }

    /// Builds a command IU from `header`, whose tag it keeps, and the descriptors of `buffer`.
    pub fn attach_buffer(&self, header: Command, is_data_out: bool, buffer: &Buffer<'_>) -> Vec<u8> {
        let describe = |(offset, len)| build_descriptor(self.memory.remote(), offset, len);
        let (format, count, payload) = match buffer {
            Buffer::None => (Format::NONE, 0, Vec::new()),
            Buffer::Direct(offset, len) => (Format::DIRECT, 0, describe((*offset, *len)).0.to_vec()),
            Buffer::Indirect(segments, count) => {
                let table: Vec<_> = segments.iter().flat_map(|segment| describe(*segment).0).collect();
                self.memory.write(DATA_SIZE, &table).unwrap();
                let len: usize = segments.iter().map(|(_, len)| len).sum();
                let indirect = Indirect::new().with_table(describe((DATA_SIZE, table.len()))).with_length(len as u32);
                (Format::INDIRECT, *count as u8, [&indirect.0, &table[..count * Descriptor::SIZE]].concat())
            }
            Buffer::Immediate(data) => {
                let mut descriptor = (data.len() as u32).to_be_bytes().to_vec();
                descriptor.resize(self.immediate_offset - Command::SIZE, 0);
                (Format::IMMEDIATE, 0, [&descriptor[..], data].concat())
            }
        };
        let header = match is_data_out {
            true => header.with_out_format(format).with_out_count(count),
            false => header.with_in_format(format).with_in_count(count),
        };
        [&header.0[..], &payload].concat()
    }

    /// Sends `iu`, and returns its tag.
    pub fn try_send(&self, iu: &[u8]) -> Fallible<u64> {
        self.try_send_message(iu)?;
        self.credits.update(|credits| credits - 1);
        Ok(Command::read(iu).map_or(0, |command| command.tag()))
    }

    /// Sends `iu`, and returns its tag.
    pub fn send(&self, iu: &[u8]) -> u64 {
        self.try_send(iu).unwrap()
    }

    /// Sends a task management IU with a new tag, and returns that tag.
    pub fn send_task_management(&self, lun: u8, function: Function, managed_tag: u64) -> u64 {
        self.send(&build_task_management(lun, function, managed_tag).with_tag(self.allocate_tag()).0)
    }

    /// Returns the next IU from the target.
    pub async fn try_receive(&self, wait: Wait) -> Fallible<ResponseIu> {
        let iu = ResponseIu(self.try_receive_message(wait).await?.0);
        assert!(iu.0.len() <= self.login_response.max_response_len() as usize);
        if let Some(response) = iu.try_response() {
            self.credits.update(|credits| credits + i64::from(response.credits()));
        }
        Ok(iu)
    }

    /// Returns the next IU from the target.
    pub async fn receive(&self, wait: Wait) -> ResponseIu {
        self.try_receive(wait).await.expect("the SRP channel failed")
    }

    /// Sends `iu` and returns its response, which must be the next IU.
    pub async fn try_execute(&self, wait: Wait, iu: &[u8]) -> Fallible<ResponseIu> {
        self.prepare_receive()?;
        let (tag, response) = (self.try_send(iu)?, self.try_receive(wait).await?);
        assert_eq!(response.response().tag(), tag);
        Ok(response)
    }

    /// Sends `iu` and returns its response, which must be the next IU.
    pub async fn execute(&self, wait: Wait, iu: &[u8]) -> ResponseIu {
        self.try_execute(wait, iu).await.expect("the SRP channel failed")
    }

    /// Clears the unit attentions of `lun`, and returns the ASC and ASCQ of each.
    pub async fn take_unit_attentions(&self, wait: Wait, lun: u8) -> Vec<[u8; 2]> {
        let mut attentions = Vec::new();
        while let Err([key, asc, ascq]) =
            self.execute(wait, &self.build_command(lun, TEST_UNIT_READY_CDB, false, &Buffer::None)).await.outcome()
        {
            assert_eq!(key, UNIT_ATTENTION, "ASC {asc:#x}, ASCQ {ascq:#x}");
            attentions.push([asc, ascq]);
        }
        attentions
    }

    /// Clears the unit attentions of [`RAM_LUN`] and [`SLOW_LUN`].
    pub async fn clear_unit_attentions(self, wait: Wait) -> Self {
        for lun in [RAM_LUN, SLOW_LUN] {
            self.take_unit_attentions(wait, lun).await;
        }
        self
    }

    /// Writes `data` at `lba` with `opcode`. The error is that of [`ResponseIu::outcome`].
    pub async fn write(&self, wait: Wait, lun: u8, opcode: [u8; 2], lba: u64, data: &[u8]) -> Result<(), [u8; 3]> {
        self.memory.write(0, data).unwrap();
        let cdb = build_cdb(opcode, lba, data.len() / SECTOR);
        self.execute(wait, &self.build_command(lun, cdb, true, &Buffer::Direct(0, data.len()))).await.outcome()
    }

    /// Reads `len` bytes from `lba`. The error is that of [`ResponseIu::outcome`].
    pub async fn read(&self, wait: Wait, lun: u8, lba: u64, len: usize) -> Result<Vec<u8>, [u8; 3]> {
        self.memory.write(0, &vec![0xee; len]).unwrap();
        let cdb = build_cdb(READ, lba, len / SECTOR);
        self.execute(wait, &self.build_command(lun, cdb, false, &Buffer::Direct(0, len))).await.outcome()?;
        Ok(self.read_memory((0, len)))
    }

    /// Asserts that a write to [`SLOW_LUN`] succeeds and reads back.
    pub async fn assert_works(&self, wait: Wait) {
        let data = [self.last_tag.get() as u8 | 1; 1024];
        self.write(wait, SLOW_LUN, WRITE, 90_000, &data).await.unwrap();
        assert_eq!(self.read(wait, SLOW_LUN, 90_000, data.len()).await.unwrap(), data);
    }
}
