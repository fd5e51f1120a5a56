//! The faults that a guest can ask for.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bareib_emu::{CommandFault, Fabric, Packet, Verdict};
use bareib_verbs::wire::Class;
use serde_json::json;

use super::{Lab, MachineId};

const REQUESTS: &str = "pull|plug my|target cable [N], break target card [N] with error|hang|overflow|dropout, \
                        stall|release target disk NAME, kill|reboot target, lose N% of packets, \
                        drop the next RTU|DREQ, count lost packets, console LINE";

/// The attributes of the connection manager's ready-to-use and disconnect messages.
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
/// How long a card that drops off its bus stays away.
const DROPOUT: Duration = Duration::from_secs(1);

impl Lab {
    /// What QEMU calls the device of a configuration's disk.
    pub(crate) fn disk_id(name: &str) -> String {
        format!("disk-{name}")
    }

    /// Carries out a request, and gives its answer if it has one.
    pub(super) fn cause_fault(&mut self, asker: MachineId, request: &str) -> Result<Option<String>> {
        match request.split_whitespace().collect::<Vec<_>>()[..] {
            [verb @ ("pull" | "plug"), owner @ ("my" | "target"), "cable", ref number @ ..] if number.len() < 2 => {
                let owner = if owner == "my" { asker } else { self.target()? };
                let cable = numbered("cables", self.cables(owner), number)?;
                let change = if verb == "pull" { Fabric::unplug } else { Fabric::replug };
                self.fabric.with(|fabric| change(fabric, cable));
            }
            ["break", "target", "card", ref number @ .., "with", fault] if number.len() < 2 => {
                let card = numbered("cards", self.cards(self.target()?), number)?;
                match fault {
                    "error" => self.fabric.with(|fabric| fabric.fail_card(card)),
                    "hang" => self.fabric.with(|fabric| fabric.fail_command_after(card, 0, CommandFault::Hang)),
                    "overflow" => self.fabric.with(|fabric| fabric.overflow_events(card, 0)),
                    "dropout" => self.fabric.with(|fabric| fabric.drop_off_bus(card, DROPOUT)),
                    _ => bail!("a card breaks with error, hang, overflow or dropout"),
                }
            }
            [verb @ ("stall" | "release"), "target", "disk", name] => self.throttle(name, (verb == "stall").into())?,
            ["kill", "target"] => {
                let target = self.target()?;
                self.machines[target.0].process.end();
            }
            ["reboot", "target"] => self.reboot(self.target()?).context("cannot reboot the target")?,
            ["lose", share, "of", "packets"] => {
                let percent = share.strip_suffix('%').and_then(|digits| digits.parse::<u8>().ok());
                let percent = percent.filter(|percent| *percent <= 100).context("write a share from 0% to 100%")?;
                let mut random = fastrand::Rng::with_seed(self.lost_packets.load(Relaxed));
                self.lose(move |_| random.u8(..100) < percent);
            }
            ["drop", "the", "next", message @ ("RTU" | "DREQ")] => {
                let mut wanted = Some((Class::CONNECTION, if message == "RTU" { RTU } else { DREQ }));
                self.lose(move |packet| {
                    let kind = packet.mad().map(|mad| (mad.class(), mad.attribute()));
                    wanted.take_if(|wanted| Some(*wanted) == kind).is_some()
                });
            }
            ["count", "lost", "packets"] => return Ok(Some(self.lost_packets.load(Relaxed).to_string())),
            _ => bail!("the requests are: {REQUESTS}"),
        }
        Ok(None)
    }

    /// From now on loses the packets that `is_lost` picks, and no others.
    fn lose(&self, mut is_lost: impl FnMut(&Packet) -> bool + Send + 'static) {
        let count = self.lost_packets.clone();
        let filter = move |_, packet: &Packet| {
            let is_lost = is_lost(packet);
            count.fetch_add(is_lost.into(), Relaxed);
            if is_lost { Verdict::Drop } else { Verdict::Pass }
        };
        self.fabric.with(|fabric| fabric.set_filter(filter));
    }

    /// Limits an NVMe disk of the target to `rate` bytes a second, or with 0 not at all.
    fn throttle(&mut self, disk: &str, rate: u8) -> Result<()> {
        let limits = json!({
            "id": Self::disk_id(disk), "bps": rate, "bps_rd": 0, "bps_wr": 0, "iops": 0, "iops_rd": 0, "iops_wr": 0
        });
        let outcome = self.monitor(self.target()?).execute("block_set_io_throttle", limits);
        outcome.map(drop).with_context(|| format!("cannot reach an NVMe disk named {disk}"))
    }
}

/// The one of `all` that `number` counts from 1, or the first if there is no number.
fn numbered<T: Copy>(what: &str, all: &[T], number: &[&str]) -> Result<T> {
    let place = number.first().map_or(Some(0), |number| number.parse::<usize>().ok()?.checked_sub(1));
    place
        .and_then(|place| all.get(place).copied())
        .with_context(|| format!("the {what} are numbered 1 to {}", all.len()))
}
