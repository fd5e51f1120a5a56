//! An NVMe queue that sends any capsule, valid or not, and checks the SQID and SQHD of each completion.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use bareib_cm::rdma::PortSpace;
use bareib_cm::{Connect, Failure};
use bareib_nvme_layout::fabrics::{ConnectData, Descriptor, FabricsKind, QueueRejection, Rejection};
use bareib_nvme_layout::registers::{self, ControllerStatus};
use bareib_nvme_layout::{Command, Completion, Status};
use bareib_verbs::{RKey, ServiceId, Wait};

use super::capsule::*;
use crate::connection::{Connection, ConnectionConfig, Fallible, Resources};
use crate::{Node, build_path};

const MEMORY_SIZE: usize = 1 << 20;
const DEFAULT_PORT_NUMBER: u16 = 4420;

/// The result field of a successful completion, or the status of a failed one.
pub type CommandResult = Result<u64, Status>;

/// Returns the service ID of a target on the default port number.
pub fn get_service_id() -> ServiceId {
    PortSpace::TCP.service(DEFAULT_PORT_NUMBER)
}

/// An admin or I/O queue. It dereferences to its [`Connection`].
///
/// A `try_` method returns an error when the connection fails, and the others panic.
pub struct NvmeQueue {
    connection: Connection,
    /// The R_Key that the last response invalidated.
    pub invalidated: Cell<Option<RKey>>,
    queue_id: u16,
    entry_count: usize,
    /// The number of commands sent. Its low 16 bits are the next command ID.
    pub(super) sent_count: Cell<usize>,
}

impl Deref for NvmeQueue {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl NvmeQueue {
    /// Opens the RDMA connection of queue `queue_id`, and sends no command.
    pub async fn open(wait: Wait, host: Node, target: Node, queue_id: u16) -> Self {
        Self::open_with(wait, host, target, build_rdma_header(queue_id), |_| ()).await.unwrap()
    }

    /// Like [`Self::open`], with `header` as private data, and with the CM request changed by `modify`.
    pub async fn open_with(
        wait: Wait,
        host: Node,
        target: Node,
        header: RdmaHeader,
        modify: fn(&mut Connect<'_>),
    ) -> Result<Self, Rejection> {
        let mut connect = Connect::new(get_service_id(), build_path(host.port(), target.port()));
        modify(&mut connect);
        let resources = Resources::for_one_connection(wait, host, MEMORY_SIZE).await;
        let result = Self::establish(wait, resources, ConnectionConfig::default(), connect, header).await;
        result.map_err(|failure| match failure {
            Failure::Rejected(reject) => QueueRejection::read(&reject.private_data()).unwrap().reason(),
            other => panic!("{other}"),
        })
    }

    /// Opens the RDMA connection with the caller's `resources` and `config`, and sends no command.
    pub async fn establish(
        wait: Wait,
        resources: Rc<Resources>,
        config: ConnectionConfig,
        connect: Connect<'_>,
        header: RdmaHeader,
    ) -> Result<Self, Failure> {
        let (connection, _) = Connection::open(wait, resources, config, &connect.with_private_data(&header.0)).await?;
        Ok(Self {
            connection,
            invalidated: Cell::new(None),
            queue_id: header.request().queue(),
            entry_count: usize::from(header.request().send_entries()) + 1,
            sent_count: Cell::new(0),
        })
    }

    /// Creates and enables a controller. Returns its admin queue and its controller ID.
    pub async fn open_admin(wait: Wait, host: Node, target: Node, data: ConnectData) -> (Self, u16) {
        let queue = Self::open(wait, host, target, 0).await;
        let controller = queue.execute_data_out(wait, build_connect(0), &data.0).await.unwrap();
        queue.execute(wait, build_set_configuration(ENABLED)).await.unwrap();
        (queue, controller as u16)
    }

    /// Adds I/O queue `queue_id` to `controller`, with the Connect data in the capsule.
    pub async fn open_io(wait: Wait, host: Node, target: Node, controller: u16, queue_id: u16) -> Self {
        let queue = Self::open(wait, host, target, queue_id).await;
        let data = build_connect_data().with_controller(controller);
        let id = queue.send(build_connect(queue_id).with_descriptor(build_in_capsule_sgl(0, data.0.len())), &data.0);
        assert_eq!(queue.receive_result(wait, id).await, Ok(controller.into()));
        queue
    }

    /// Builds a keyed SGL descriptor for the first `len` bytes of the MR.
    pub fn build_sgl(&self, len: usize) -> Descriptor {
        build_keyed_sgl(self.memory.remote(), 0, len)
    }

    /// Sends `command`, whose command ID it keeps, with in-capsule `data`.
    pub fn try_send_capsule(&self, command: Command, data: &[u8]) -> Fallible<()> {
        self.sent_count.update(|count| count + 1);
        self.try_send_message(&[&command.0, data].concat())
    }

    fn try_send(&self, command: Command, data: &[u8]) -> Fallible<u16> {
        let id = self.sent_count.get() as u16;
        self.try_send_capsule(command.with_id(id), data).map(|()| id)
    }

    /// Sends `command` with in-capsule `data` and a new command ID, and returns that ID.
    pub fn send(&self, command: Command, data: &[u8]) -> u16 {
        self.try_send(command, data).unwrap()
    }

    /// Returns the next completion.
    pub async fn try_receive(&self, wait: Wait) -> Fallible<Completion> {
        let (message, invalidated) = self.try_receive_message(wait).await?;
        self.invalidated.set(invalidated);
        let completion = Completion(message.try_into().unwrap());
        assert_eq!(completion.queue(), self.queue_id);
        Ok(completion)
    }

    async fn try_receive_completion(&self, wait: Wait, id: u16) -> Fallible<Completion> {
        self.try_receive(wait).await.inspect(|completion| assert_eq!(completion.id(), id))
    }

    /// Returns the next completion, which must be that of command `id`.
    pub async fn receive_completion(&self, wait: Wait, id: u16) -> Completion {
        self.try_receive_completion(wait, id).await.expect("the NVMe queue failed")
    }

    async fn try_receive_result(&self, wait: Wait, id: u16) -> Fallible<CommandResult> {
        let completion = self.try_receive_completion(wait, id).await?;
        if id.wrapping_add(1) == self.sent_count.get() as u16 {
            assert_eq!(usize::from(completion.head()), self.sent_count.get() % self.entry_count);
        }
        Ok(if completion.status() == Status::SUCCESS { Ok(completion.result()) } else { Err(completion.status()) })
    }

    /// Returns the result of the next completion, which must be that of command `id`.
    pub async fn receive_result(&self, wait: Wait, id: u16) -> CommandResult {
        self.try_receive_result(wait, id).await.expect("the NVMe queue failed")
    }

    /// Sends `command` with a new command ID, and returns its result.
    pub async fn try_execute(&self, wait: Wait, command: Command) -> Fallible<CommandResult> {
        self.prepare_receive()?;
        let id = self.try_send(command, &[])?;
        self.try_receive_result(wait, id).await
    }

    /// Sends `command` with a new command ID, and returns its result.
    pub async fn execute(&self, wait: Wait, command: Command) -> CommandResult {
        self.try_execute(wait, command).await.expect("the NVMe queue failed")
    }

    /// Executes `command` with `data` at the start of the MR.
    pub async fn execute_data_out(&self, wait: Wait, command: Command, data: &[u8]) -> CommandResult {
        self.memory.write(0, data).unwrap();
        self.execute(wait, command.with_descriptor(self.build_sgl(data.len()))).await
    }

    /// Executes `command`, and returns the `len` bytes that it transfers to the host.
    pub async fn execute_data_in(&self, wait: Wait, command: Command, len: usize) -> Result<Vec<u8>, Status> {
        self.execute_data_out(wait, command, &vec![0xee; len]).await?;
        Ok(self.read_memory((0, len)))
    }

    /// Reads the CSTS property.
    pub async fn read_status(&self, wait: Wait) -> ControllerStatus {
        let command = build_fabrics(FabricsKind::PROPERTY_GET).with_property(registers::STATUS as u32);
        ControllerStatus((self.execute(wait, command).await.unwrap() as u32).to_le_bytes())
    }
}
