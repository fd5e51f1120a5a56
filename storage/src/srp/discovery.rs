//! Device management: how initiators find the target. Each card is an I/O unit with one controller and one service.

use core::fmt::Write;

use bareib_mad::wire::{Class, ClassPortInfo, Mad, MadStatus, Method, fill, response};
use bareib_mad::{Agent, ClassHandler, Peer};
use bareib_verbs::driver::{Driver, MaskOf};
use bareib_verbs::layout::{at, bits};
use bareib_verbs::sync::Lock;
use bareib_verbs::{Guid, Interrupt, MAX_PORTS, PortCapabilities, PortChanges, PortNumber, ServiceId, Wait, layout};
use heapless::{String, Vec};

use crate::Error;
use crate::poll_group::{MAX_TRANSFER_BYTES, MESSAGE_BYTES};

const CLASS_VERSION: u8 = 1;
const UNIT_INFO: u16 = 0x10;
const CONTROLLER_PROFILE: u16 = 0x11;
const SERVICE_ENTRIES: u16 = 0x12;
/// The controller's slot.
const SLOT: u32 = 1;
/// The class's own status for a slot that does not answer.
const NO_CONTROLLER: MadStatus = MadStatus(0x100);

layout! {
    /// A datagram of the class.
    struct Datagram[256] {
        /// The attribute.
        data: [u8; 192] = at(64),
    }

    /// Which slots of an I/O unit hold controllers.
    struct UnitInfo[5] {
        /// Counts changes to the list.
        changes: u16 = at(0),
        /// How many slots it has.
        slots: u8 = at(2),
        /// 1 if the first slot holds a controller.
        first: u8 = bits(32, 4),
        /// 15 if there is no second slot.
        second: u8 = bits(36, 4),
    }

    /// What a controller is.
    struct Profile[128] {
        /// Its name.
        guid: Guid = at(0),
        /// Its maker's IEEE number.
        vendor: u32 = bits(64, 24),
        /// The kind of I/O, its subclass, its protocol, and the version of that.
        protocol: [u8; 8] = at(28),
        /// How many messages a channel takes at once.
        depth: u16 = at(40),
        /// How many RDMA reads it has in flight.
        read_depth: u8 = at(43),
        /// The maximum length of a message that it accepts.
        message_bytes: u32 = at(44),
        /// The maximum length of an RDMA transfer.
        transfer_bytes: u32 = at(48),
        /// The operations that it starts and takes.
        operations: u8 = at(52),
        /// How many services it has.
        services: u8 = at(54),
        /// Text for people.
        name: [u8; 64] = at(64),
    }

    /// A controller's service.
    struct ServiceEntry[48] {
        /// Its protocol, and the extension of the target port's identifier.
        name: [u8; 40] = at(0),
        /// What to connect to.
        service: ServiceId = at(40),
    }
}

impl Profile {
    /// Storage; SCSI; SRP; version 1.
    const SRP: [u8; 8] = [0x01, 0x00, 0x60, 0x9e, 0x01, 0x08, 0x00, 0x01];
    /// It takes and sends messages, and starts RDMA reads and writes.
    const OPERATIONS: u8 = 0x01 | 0x02 | 0x08 | 0x20;
}

struct Announcement<D: Driver> {
    agent: &'static Agent<D>,
    ports: Vec<PortNumber, MAX_PORTS>,
    profile: Profile,
}

/// Answers for one card.
pub struct DiscoveryAgent<D: Driver>(Lock<MaskOf<D>, Option<Announcement<D>>>);

impl<D: Driver> Default for DiscoveryAgent<D> {
    fn default() -> Self {
        Self(Lock::new(None))
    }
}

impl<D: Driver> DiscoveryAgent<D> {
    /// Starts to answer on `ports`, and has them advertise that.
    pub async fn announce(
        &'static self,
        wait: Wait,
        agent: &'static Agent<D>,
        ports: impl Iterator<Item = PortNumber>,
        name: &str,
        depth: u16,
    ) -> Result<(), Error> {
        let (device, ports) = (agent.device(), ports.collect::<Vec<_, MAX_PORTS>>());
        let profile = Profile::new()
            .with_guid(device.guid())
            .with_vendor((device.guid().0 >> 40) as u32)
            .with_protocol(Profile::SRP)
            .with_depth(depth)
            .with_read_depth(device.capabilities()?.initiator_depth)
            .with_message_bytes(MESSAGE_BYTES as u32)
            .with_transfer_bytes(MAX_TRANSFER_BYTES)
            .with_operations(Profile::OPERATIONS)
            .with_services(1)
            .with_name(fill(&name[..name.floor_char_boundary(63)]));
        *self.0.lock() = Some(Announcement { agent, ports: ports.clone(), profile });
        for port in ports {
            agent.register(port, Class::DEVICE, self)?;
            let changes = PortChanges { set: PortCapabilities::DEVICE_MANAGEMENT, ..PortChanges::default() };
            device.modify_port(wait, port, changes).await?;
        }
        Ok(())
    }

    /// Undoes that, as far as the card still listens.
    pub async fn withdraw(&'static self, wait: Wait) {
        let Some(Announcement { agent, ports, .. }) = self.0.lock().take() else { return };
        agent.retire(self);
        for port in ports {
            let changes = PortChanges { clear: PortCapabilities::DEVICE_MANAGEMENT, ..PortChanges::default() };
            let _ = agent.device().modify_port(wait, port, changes).await;
        }
    }
}

impl<D: Driver> ClassHandler for DiscoveryAgent<D> {
    fn receive(&self, _: &Interrupt, from: &Peer, mad: &Mad) {
        let Some((agent, profile)) =
            self.0.lock().as_ref().map(|announcement| (announcement.agent, announcement.profile))
        else {
            return;
        };
        if matches!(mad.method(), Method::GET | Method::SET) {
            let (status, data) =
                get_attribute(&profile, mad).map_or_else(|status| (status, [0; _]), |data| (MadStatus::OK, data));
            agent.reply(from, &Mad(Datagram(response(mad, status).0).with_data(data).0));
        }
    }
}

fn get_attribute(profile: &Profile, request: &Mad) -> Result<[u8; 192], MadStatus> {
    // For service entries: the slot, the last entry requested and the first.
    let (slot, entries) = (request.modifier() >> 16, request.modifier() as u16);
    match request.attribute() {
        _ if request.class_version() != CLASS_VERSION => Err(MadStatus::BAD_VERSION),
        _ if request.method() != Method::GET => Err(MadStatus::BAD_ATTRIBUTE),
        ClassPortInfo::ATTRIBUTE => {
            let info = ClassPortInfo::new().with_base_version(Mad::BASE_VERSION).with_class_version(CLASS_VERSION);
            Ok(fill(info.with_response_time(17).0))
        }
        UNIT_INFO => Ok(fill(UnitInfo::new().with_changes(1).with_slots(1).with_first(1).with_second(15).0)),
        CONTROLLER_PROFILE if request.modifier() == SLOT => Ok(fill(profile.0)),
        CONTROLLER_PROFILE => Err(NO_CONTROLLER),
        SERVICE_ENTRIES if slot != SLOT => Err(NO_CONTROLLER),
        SERVICE_ENTRIES if entries as u8 != 0 => Err(MadStatus::BAD_VALUE),
        SERVICE_ENTRIES => {
            let mut name = String::<40>::new();
            write!(name, "SRP.T10:{:016X}", profile.guid().0).map_err(|_| MadStatus::BAD_VALUE)?;
            Ok(fill(ServiceEntry::new().with_name(fill(name)).with_service(super::service(profile.guid())).0))
        }
        _ => Err(MadStatus::BAD_ATTRIBUTE),
    }
}
