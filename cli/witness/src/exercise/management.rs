//! The ports, and the firmware's agents.

use anyhow::{Result, ensure};
use bareib_mad::{Agent, Peer, Retry};
use bareib_verbs::wire::{Class, Grh, Mad, MadStatus, Method, Smp, SmpAttribute};
use bareib_verbs::{PortCapabilities, PortChanges, PortNumber, Qpn, Source, Wait};

use super::requests::{GID_INDEX, HOP_LIMIT, PATH_BITS, PKEY_INDEX, SERVICE_LEVEL};
use super::{Hca, PATIENCE};

const CLASS_PORT_INFO: u16 = 1;

pub async fn use_ports(wait: Wait, agent: &'static Agent<Hca>) -> Result<()> {
    let device = agent.device();
    device.set_description(wait, "witness").await?;
    let request = Mad::smp(Method::GET, SmpAttribute(CLASS_PORT_INFO), 0).with_class(Class::PERFORMANCE);
    for port in device.capabilities()?.ports() {
        let changes = PortChanges { set: PortCapabilities::CONNECTION_MANAGEMENT, ..PortChanges::default() };
        device.modify_port(wait, port, changes).await?;
        let (own, first) = (device.port(port)?, device.port(PortNumber(1))?);

        // A second GID, for the addresses that name it.
        let mut guids = [0; 64];
        let entries = guids.as_chunks_mut().0;
        (entries[0], entries[usize::from(GID_INDEX)]) = (own.guid.0.to_be_bytes(), (!own.guid.0).to_be_bytes());
        let set = Smp(Mad::smp(Method::SET, SmpAttribute::GUID_INFO, 0).0).with_data(guids);
        device.process_mad(wait, port, &Mad(set.0), None).await?;

        let route = Grh::new().with_source(first.gid()).with_destination(own.gid()).with_hop_limit(HOP_LIMIT);
        for global in [None, Some(route)] {
            let peer = Peer { service_level: SERVICE_LEVEL, global, ..Peer::general(PortNumber(1), own.lid) };
            let answer = agent.request(wait, &peer, &request, Retry { interval: PATIENCE, tries: 1 }).await?;
            ensure!(answer.status() == MadStatus::OK, "port {port} answers with {:?}", answer.status());
        }
        // The built-in subnet manager gives a port neither a second LID nor a second partition.
        let source =
            Source { qpn: Qpn::GSI, lid: first.lid, path_bits: PATH_BITS, pkey_index: PKEY_INDEX, ..Source::default() };
        device.process_mad(wait, port, &request, Some(&source)).await?;
    }
    Ok(())
}
