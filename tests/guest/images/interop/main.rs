//! The unikernel's half of the tests against stock Linux. The far port is `peer=GID` on the command line.
#![no_std]
#![no_main]

mod every_message;
#[path = "../../../../boot/images/target/link_check/mod.rs"]
mod link_check;
mod meet;
#[path = "../../../../cli/peer/meeting.rs"]
mod meeting;
mod node;
mod stock;

use bareib_boot::{Stack, StackConfig};
use bareib_verbs::Wait;
use node::{Node, with_node};

bareib_boot::cases![meets_linux, two_cards_meet_linux, every_message::asks, every_message::answers];

/// Takes its steps in the order of the peer's script.
async fn meets_linux(wait: Wait) {
    with_node(wait, async |node| {
        stock::call_udaddy(node).await?;
        stock::call_ucmatose(node, link_check::connections::PORT, 1).await?;
        stock::call_ucmatose(node, 7200, stock::MANY).await?;
        meet::attend_all(node).await
    })
    .await;
}

/// Both cards are open throughout, and take turns.
async fn two_cards_meet_linux(wait: Wait) {
    static SECOND: Stack = Stack::new();
    with_node(wait, async |first| {
        let program = async |manager| {
            meet::attend_all(first).await?;
            meet::attend_all(&Node::new(wait, manager).await?).await
        };
        SECOND.run(wait, StackConfig::default(), program).await
    })
    .await;
}
