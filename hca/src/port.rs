//! Ports, and the firmware's agents behind them.

use bareib_hca_layout::{MAD_IGNORE_B_KEY, MAD_IGNORE_M_KEY, MAD_WITH_ORIGIN, MadMailbox, MadTarget, Opcode, SetPort};
use bareib_verbs::platform::Platform;
use bareib_verbs::wire::{Mad, MadStatus, Method};
use bareib_verbs::{Error, Lid, PortCapabilities, PortNumber, Qpn, Source, Wait};

use crate::{Card, Command, Family};

/// The attributes of subnet management from here on are the vendor's own.
const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

impl<P: Platform> Card<P> {
    pub(crate) async fn advertise(
        &mut self,
        wait: Wait,
        port: PortNumber,
        services: PortCapabilities,
    ) -> Result<(), Error> {
        let settings = SetPort::new().with_capabilities(services.bits());
        self.run(wait, Command::new(Opcode::SET_PORT, port.0.into()), &settings.0).await.map(drop)
    }

    pub(crate) async fn raise_link(&mut self, wait: Wait, port: PortNumber, settings: &[u8]) -> Result<(), Error> {
        let place = usize::from(port.0 - 1);
        self.firmware.commands.settle(wait).await;
        if core::mem::replace(&mut self.links[place], true) {
            return Ok(());
        }
        let outcome = self.run(wait, Command::new(Opcode::INIT_PORT, port.0.into()), settings).await;
        self.links[place] = outcome.is_ok();
        outcome.map(drop)
    }

    pub(crate) async fn drop_link(&mut self, wait: Wait, port: PortNumber) {
        self.firmware.settle(wait).await;
        if core::mem::take(&mut self.links[usize::from(port.0 - 1)]) {
            self.firmware.take_back(wait, Command::new(Opcode::CLOSE_PORT, port.0.into())).await;
        }
    }

    /// Hands a datagram to the firmware's agents. With no `source`, its keys are not checked.
    pub async fn ask_agent(
        &mut self,
        wait: Wait,
        port: PortNumber,
        mad: &Mad,
        source: Option<&Source>,
    ) -> Result<Mad, Error> {
        // Anyone on the fabric can send these, and Linux keeps them from InfiniHost's firmware too.
        if self.family != Family::ConnectX && mad.class().is_subnet() && mad.attribute() >= FIRST_VENDOR_ATTRIBUTE {
            return Ok(mad.with_method(Method::GET_RESPONSE).with_status(MadStatus::BAD_ATTRIBUTE));
        }
        let (mut mailbox, mut target) = (MadMailbox::new().with_mad(*mad), MadTarget::new().with_port(port));
        if let Some(source) = source {
            // The firmware needs these only to report a wrong key.
            target.set_source(source.lid);
            mailbox = mailbox
                .with_local_qpn(if mad.class().is_subnet() { Qpn::SMI } else { Qpn::GSI })
                .with_remote_qpn(source.qpn)
                .with_source(if self.family == Family::ConnectX { Lid(0) } else { source.lid })
                .with_service_level(source.service_level)
                .with_path_bits(source.path_bits)
                .with_pkey_index(source.pkey_index);
        }
        let modifier = if source.is_some() { MAD_WITH_ORIGIN } else { MAD_IGNORE_M_KEY | MAD_IGNORE_B_KEY };
        let ask = Command { modifier, ..Command::new(Opcode::MAD_IFC, u32::from_be_bytes(target.0)) };
        self.firmware.commands.query(wait, ask, &mailbox.0).await
    }
}
