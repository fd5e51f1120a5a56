//! An initiator and a target with one NVMe disk, joined by one cable.

use anyhow::{Context, Result, anyhow};
use bareib_cm::{Manager, ManagerStorage};
use bareib_emu::inprocess::{Drive, Function, Sim};
use bareib_emu::{CardKind, DriveConfig, DriveTiming, Medium, Timing};
use bareib_hca::{Adapter, Either};
use bareib_mad::wire::PathRecord;
use bareib_mad::{PathQuery, SubnetManager};
use bareib_mlx4::ConnectX;
use bareib_mthca::InfiniHost;
use bareib_nvme::{ControllerConfig, ControllerStorage};
use bareib_storage::{Grant, Initiator, Limits, ServiceConfig, TargetStorage, Unit};
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{DeviceConfig, DeviceStorage, Guid, PortNumber, Unattended, Wait};

type Hca = Adapter<Function, Either<InfiniHost, ConnectX>>;

const PORT: PortNumber = PortNumber(1);
const PORT_TIMEOUT: Duration = Duration::from_secs(60);
/// Virtual time in which the subnet manager finishes its sweep and the target starts listening.
const STARTUP_TIME: Duration = Duration::from_secs(1);

pub struct Machines {
    pub initiator: &'static Manager<Hca>,
    /// From the initiator to the target.
    pub path: PathRecord,
    pub target_guid: Guid,
}

impl Machines {
    /// Returns once the target serves `disk_bytes` as LUN 0, with the default limits.
    pub async fn start(wait: Wait, sim: &Sim, card: CardKind, timing: DriveTiming, disk_bytes: u64) -> Result<Self> {
        let functions = [sim.add_card(card), sim.add_card(card)];
        sim.fabric(|fabric| {
            functions.iter().for_each(|function| fabric.set_timing(function.card(), Timing::default()));
            fabric.add_cable(functions[0].card().port(PORT.0), functions[1].card().port(PORT.0))
        })?;
        let (initiator, target) = (start_stack(wait, functions[0]).await?, start_stack(wait, functions[1]).await?);
        let subnet_manager: &SubnetManager<Hca> = leak(SubnetManager::new());
        sim.spawn(async move |wait| {
            let Err(error) = subnet_manager.run(wait, initiator.agent(), PORT).await;
            panic!("the subnet manager failed: {error}");
        });
        // The queue size and MDTS of QEMU's controller, which the counted keys use.
        let config = DriveConfig { max_queue_entries: 2048, mdts: 7, timing: Some(timing) };
        start_target(wait, functions[1], target, config, disk_bytes).await?;

        initiator.device().wait_for_port(wait, PORT, PORT_TIMEOUT).await?;
        let target_port = target.device().wait_for_port(wait, PORT, PORT_TIMEOUT).await?;
        sim.sleep(wait, STARTUP_TIME).await;
        let path = initiator.agent().path(wait, PORT, &PathQuery::to(target_port.gid())).await?;
        Ok(Self { initiator, path, target_guid: target.device().guid() })
    }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

async fn start_stack(wait: Wait, function: Function) -> Result<&'static Manager<Hca>> {
    let device = leak(DeviceStorage::<Hca>::new()).claim(function)?;
    device.open(wait, DeviceConfig::default(), &Unattended).await?;
    function.machine().spawn(async move |wait| device.run(wait).await);
    let manager = leak(ManagerStorage::<Hca>::new()).start(wait, device).await?;
    function.machine().spawn(async move |wait| manager.run(wait).await);
    Ok(manager)
}

async fn start_target(
    wait: Wait,
    function: Function,
    manager: &'static Manager<Hca>,
    config: DriveConfig,
    disk_bytes: u64,
) -> Result<()> {
    let target = leak(TargetStorage::new()).start(wait, &function, Limits::default())?;
    let drive = Drive::with_config(function, Medium::default(), disk_bytes, config);
    let controller = leak(ControllerStorage::new()).open(wait, drive, ControllerConfig::default()).await?;
    function.machine().spawn(async move |wait| controller.supervise(wait).await);
    let disk = target.add_disk(controller.namespace(1).context("the NVMe model has no NSID 1")?)?;
    let name = "bench".try_into().map_err(|_| anyhow!("the LUN name is too long"))?;
    let unit = Unit::new(name, disk, disk_bytes / Medium::SECTOR as u64, [1; 16]);
    target.edit(|catalog| {
        let (unit, rule) = (catalog.add_unit(unit)?, catalog.add_rule()?);
        catalog.admit(rule, Initiator::Anyone)?;
        catalog.map(rule, 0, Grant::new(unit))
    })?;
    function.machine().spawn(async move |wait| {
        let result = target.serve(wait, manager, &ServiceConfig::default()).await;
        panic!("the target stopped serving: {result:?}");
    });
    Ok(())
}
