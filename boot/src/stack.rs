//! The whole stack on one card.

use core::future::pending;
use core::pin::pin;

use bareib_cm::{Manager, ManagerStorage};
use bareib_kernel::{println, with_tasks};
use bareib_mad::SubnetManager;
use bareib_verbs::{DeviceConfig, DeviceHandler, DeviceStorage, PortNumber, Unattended, Wait};
use embassy_futures::select::{Either, select};

use crate::{Card, Error, first_card};

/// What a [`Stack`] does besides opening the card.
pub struct StackConfig {
    /// Takes the device's events, as its opener.
    pub handler: &'static dyn DeviceHandler<Card>,
    /// A subnet manager to run, and its port.
    pub subnet_manager: Option<(&'static SubnetManager<Card>, PortNumber)>,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Default for StackConfig {
    fn default() -> Self {
        Self { handler: &Unattended, subnet_manager: None, _non_exhaustive: () }
    }
}

/// [Runs](Stack::run) `program` on a stack of the default size. An image calls this once.
pub async fn with_stack<T>(
    wait: Wait,
    config: StackConfig,
    program: impl AsyncFnOnce(&'static Manager<Card>) -> Result<T, Error>,
) -> Result<T, Error> {
    static STACK: Stack = Stack::new();
    STACK.run(wait, config, program).await
}

/// Room for a device and its connection manager, to be put in a `static`.
///
/// It holds `QPS` queue pairs and as many identifiers, `QUEUED` of them in the manager's own channel.
pub struct Stack<const QPS: usize = 64, const QUEUED: usize = 16> {
    device: DeviceStorage<Card, QPS>,
    manager: ManagerStorage<Card, QPS, QUEUED>,
}

impl<const QPS: usize, const QUEUED: usize> Stack<QPS, QUEUED> {
    /// A stack that has no card yet.
    #[expect(clippy::new_without_default, reason = "it is only of use in a static, which `Default` cannot fill")]
    pub const fn new() -> Self {
        Self { device: DeviceStorage::new(), manager: ManagerStorage::new() }
    }

    /// Opens the first free card, starts its connection manager, and runs `program` beside their tasks.
    ///
    /// The card is closed when the program ends. This works once.
    pub async fn run<T>(
        &'static self,
        wait: Wait,
        config: StackConfig,
        program: impl AsyncFnOnce(&'static Manager<Card>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let device = self.device.claim(first_card(wait)?)?;
        device.open(wait, DeviceConfig::default(), config.handler).await?;
        let card = device.capabilities()?;
        println!("found {} {}, firmware {}, {} ports", card.model, card.guid, card.firmware, card.port_count);

        let run = async {
            let manager = self.manager.start(wait, device).await?;
            let subnet = async {
                match config.subnet_manager {
                    Some((subnet, port)) => subnet.run(wait, manager.agent(), port).await,
                    None => pending().await,
                }
            };
            let (chores, management) =
                (pin!(async { device.run(wait).await }), pin!(async { manager.run(wait).await }));
            match with_tasks([chores, management], pin!(select(program(manager), subnet))).await {
                Either::First(outcome) => outcome,
                Either::Second(Err(error)) => Err(error.into()),
            }
        };
        let outcome = run.await;
        device.close(wait).await;
        outcome
    }
}
