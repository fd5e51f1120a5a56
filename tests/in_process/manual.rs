//! The manual's Rust. Its fragments are compiled here, and its excerpts must stand in their sources.
//!
//! The whole programs of `docs/firmware.md` are booted by the command's own tests.
#![expect(dead_code, unused_variables, reason = "the fragments are only compiled")]

use std::net::Ipv4Addr;

use bareib_cm::{Connect, Manager, ManagerStorage};
use bareib_emu::Fabric;
use bareib_emu::inprocess::Function as YourFunction;
use bareib_ipoib::{Interface, Ipoib};
use bareib_mad::subnet::SubnetManager;
use bareib_mad::wire::{Class, PathRecord};
use bareib_verbs::*;

use crate::fixture::Hca;

type Outcome = Result<(), Box<dyn std::error::Error>>;

async fn connections(wait: Wait, device: &'static Device<Hca>) -> Outcome {
    static CM: ManagerStorage<Hca, 64, 16> = ManagerStorage::new();
    let cm = CM.start(wait, device).await?;
    Ok(())
}

async fn cpus(wait: Wait, device: &'static Device<Hca>) -> Outcome {
    static WORKERS: [Unattended; 8] = [const { Unattended }; _];
    #[expect(clippy::needless_range_loop, reason = "the device, not the array, has the count")]
    for cpu in 0..device.cpu_count() {
        let cq = device.create_cq(wait, CqConfig { cpu, ..CqConfig::with_handler(256, &WORKERS[cpu]) }).await?;
    }
    Ok(())
}

fn emulator(fabric: &mut Fabric) {
    fabric.drop_next(1, |packet| {
        packet.mad().is_some_and(|mad| mad.class() == Class::CONNECTION && mad.attribute() == 0x14)
    });
}

async fn ipoib(wait: Wait, cm: &'static Manager<Hca>) -> Outcome {
    static IPOIB: Ipoib<Hca> = Ipoib::new();
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let interface = Interface::new(PortNumber(1), address, 24);
    IPOIB.run(wait, cm.agent(), &[interface]).await?;
    Ok(())
}

async fn management(wait: Wait, cm: &'static Manager<Hca>) -> Outcome {
    static SM: [SubnetManager<Hca>; MAX_PORTS] = [const { SubnetManager::new() }; _];
    SubnetManager::run_on_every_port(&SM, wait, cm.agent()).await?;
    Ok(())
}

async fn porting(wait: Wait, function: YourFunction) -> Outcome {
    type Hca = bareib_mlx4::Mlx4<YourFunction>;
    static DEVICE: DeviceStorage<Hca> = DeviceStorage::new();
    static CM: bareib_cm::ManagerStorage<Hca> = bareib_cm::ManagerStorage::new();
    let device = DEVICE.claim(function)?;
    device.open(wait, DeviceConfig::default(), &Unattended).await?;
    let manager = CM.start(wait, device).await?;
    Ok(())
}

async fn verbs(wait: Wait, manager: &'static Manager<Hca>, service: ServiceId, path: PathRecord) -> Outcome {
    let device = manager.device();
    let pd = device.create_pd(wait).await?;
    let cq = device.create_cq(wait, CqConfig::new(32)).await?;
    let pool = device.create_pool(wait, 16, 4096).await?;
    let qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(16, 16), &cq)).await?;
    let (connection, _) = manager.connect(wait, *qp, &Connect::new(service, path)).await?;
    let mut buffer = pool.take().ok_or("no buffer is free")?;
    buffer.assign(b"hello")?;
    qp.post_send([SendRequest::send(buffer)])?;
    let completion = cq.next(wait).await?;
    Ok(())
}

/// Code without its comments and white space.
fn bare(code: &str) -> String {
    code.lines().flat_map(|line| line.split("//").next()).flat_map(str::split_whitespace).collect()
}

#[test]
fn every_line_of_rust_in_the_manual_is_compiled() {
    let compiled = [
        include_str!("manual.rs"),
        include_str!("../qemu/card.rs"),
        include_str!("../../emu/src/inprocess/function.rs"),
        include_str!("../../emu/src/inprocess/interrupts.rs"),
    ];
    let (compiled, mut checked) = (bare(&compiled.concat()), 0);
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs")).unwrap() {
        let page = page.unwrap().path();
        if page.is_dir() || page.ends_with("firmware.md") {
            continue;
        }
        for block in std::fs::read_to_string(&page).unwrap().split("```rust").skip(1) {
            for line in block.lines().skip(1).take_while(|line| *line != "```") {
                assert!(compiled.contains(&bare(line)), "no compiled code has this line of {page:?}: {line}");
                checked += 1;
            }
        }
    }
    assert!(checked > 0, "no Rust was found in the manual");
}
