//! The static home of a device and its tables.

use core::sync::atomic::AtomicBool;

use heapless::{Deque, Vec};
use static_cell::{ConstStaticCell, StaticCell};

use super::Device;
use super::control::Card;
use super::events::Events;
use crate::cq::CqBody;
use crate::driver::{CommandChannel, Driver, FirstConfiguration, MaskOf, SPECIAL_QPS};
use crate::object::{Kind, Slot, Table};
use crate::qp::QpBody;
use crate::raw::Memory;
use crate::srq::SrqBody;
use crate::sync::{InterruptMask, Lock, Padded, Signal};
use crate::{CqHandler, Error, QpHandler, SrqHandler};

struct TableStorage<M, H, T, const N: usize> {
    slots: Vec<Slot<M, H, T>, N>,
    lists: [Deque<u16, N>; 2],
}

impl<M: InterruptMask, H: Copy, T: Default, const N: usize> TableStorage<M, H, T, N> {
    const fn new() -> Self {
        const { assert!(N >= 1 && N <= u16::MAX as usize, "a table has 1 to 65,535 slots") };
        Self { slots: Vec::new(), lists: [Deque::new(), Deque::new()] }
    }

    fn table(&'static mut self, kind: Kind, fixed: u16) -> Table<M, H, T> {
        self.slots.extend((0..N).map(|_| Slot::default()));
        Table::new(kind, &self.slots, fixed, self.lists.each_mut().map(Deque::as_mut_view))
    }
}

struct Tables<D: Driver, const QPS: usize, const CQS: usize, const SRQS: usize, const REGIONS: usize, const PDS: usize>
{
    qps: TableStorage<MaskOf<D>, &'static dyn QpHandler<D>, QpBody<D>, QPS>,
    cqs: TableStorage<MaskOf<D>, &'static dyn CqHandler<D>, CqBody<D>, CQS>,
    srqs: TableStorage<MaskOf<D>, &'static dyn SrqHandler<D>, SrqBody<D>, SRQS>,
    regions: TableStorage<MaskOf<D>, (), (), REGIONS>,
    pds: TableStorage<MaskOf<D>, (), (), PDS>,
    memory: TableStorage<MaskOf<D>, (), Lock<MaskOf<D>, Option<Memory>>, REGIONS>,
}

/// Room for one device, to be put in a `static`. It takes no space in the image.
///
/// The parameters are how many objects of each kind can exist at once, each from 1 to 65,535.
/// `QPS` counts four that are set aside for QP0 and QP1. `REGIONS` counts regions, fast regions
/// and buffer pools together.
pub struct DeviceStorage<
    D: Driver,
    const QPS: usize = 64,
    const CQS: usize = 16,
    const SRQS: usize = 4,
    const REGIONS: usize = 32,
    const PDS: usize = 8,
> {
    tables: ConstStaticCell<Tables<D, QPS, CQS, SRQS, REGIONS, PDS>>,
    device: StaticCell<Device<D>>,
}

impl<D: Driver, const QPS: usize, const CQS: usize, const SRQS: usize, const REGIONS: usize, const PDS: usize>
    DeviceStorage<D, QPS, CQS, SRQS, REGIONS, PDS>
{
    /// Storage that nothing has claimed.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        const { assert!(QPS >= SPECIAL_QPS as usize, "four queue pairs are set aside for QP0 and QP1") };
        let tables = Tables {
            qps: TableStorage::new(),
            cqs: TableStorage::new(),
            srqs: TableStorage::new(),
            regions: TableStorage::new(),
            pds: TableStorage::new(),
            memory: TableStorage::new(),
        };
        Self { tables: ConstStaticCell::new(tables), device: StaticCell::new() }
    }

    /// Makes it the closed device of the card behind `platform`. This works once.
    pub fn claim(&'static self, platform: D::Platform) -> Result<&'static Device<D>, Error> {
        let tables = self.tables.try_take().ok_or(Error::Busy("the device's storage"))?;
        Ok(self.device.init_with(|| Device {
            configuration: FirstConfiguration::of(&platform),
            platform,
            card: maitake_sync::Mutex::new_with_raw_mutex(Card::closed(), Lock::new(())),
            commands: CommandChannel::new(),
            identity: Lock::default(),
            ports: Default::default(),
            events: Events::new(),
            qps: tables.qps.table(Kind::Qp, SPECIAL_QPS),
            cqs: tables.cqs.table(Kind::Cq, 0),
            srqs: tables.srqs.table(Kind::Srq, 0),
            regions: tables.regions.table(Kind::Region, 0),
            pds: tables.pds.table(Kind::Pd, 0),
            memory: tables.memory.table(Kind::Memory, 0),
            silent: AtomicBool::new(false),
            chores: AtomicBool::new(false),
            changed: Signal::new(),
            completions: Padded(Signal::new()),
        }))
    }
}
