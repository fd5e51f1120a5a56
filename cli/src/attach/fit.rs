//! What must be added to the user's command line for a card, and what no card can work with.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use bareib_emu::qemu::Route;
use bareib_setup::QemuVersion;

use super::options::{Options, Settings, switch};
use crate::lab::LAST_WITH_PROXY_ON_Q35;

/// What QEMU gives a machine without `-m`.
const DEFAULT_MEMORY: &str = "128M";
const IOMMUS: [&str; 4] = ["intel-iommu", "amd-iommu", "virtio-iommu", "virtio-iommu-pci"];
const REMEDY: &str = "or a QEMU with vfio-user (--vfio-user)";

/// Refuses what fails with any QEMU, and gives the arguments that share the guest's RAM.
pub(super) fn fit_machine(options: &Options) -> Result<Vec<String>> {
    ensure!(!options.has("daemonize"), "-daemonize would part QEMU from its cards: put bareib in the background");
    for option in ["incoming", "loadvm"] {
        ensure!(!options.has(option), "-{option} cannot work, since a card's state is never saved");
    }
    ensure!(
        !options.has("s") && !options.values("gdb").any(is_public),
        "that gdb stub would give the guest to anyone on the network: use --gdb SOCKET, or -gdb tcp:127.0.0.1:1234"
    );
    let machine = options.merged("machine", "type");
    match machine.get("type").map(String::as_str) {
        Some(board @ ("isapc" | "none")) => bail!("the machine {board} has no PCI bus for a card"),
        Some("microvm") => ensure!(switch(&machine, "pcie") == Some(true), "microvm has no PCI bus without pcie=on"),
        _ => {}
    }
    share_memory(options, &machine)
}

/// Whether the device of `-gdb` is on the network beyond this host.
fn is_public(device: &str) -> bool {
    let Some(("tcp" | "udp" | "telnet" | "tn3270" | "websocket", address)) = device.split_once(':') else {
        return false;
    };
    let host = address.split(',').next().and_then(|address| address.rsplit_once(':')).map_or("", |(host, _)| host);
    host != "localhost" && !host.trim_matches(['[', ']']).parse().is_ok_and(|host: IpAddr| host.is_loopback())
}

fn share_memory(options: &Options, machine: &Settings) -> Result<Vec<String>> {
    let nodes = options.each("numa", "type");
    let named = nodes.iter().filter_map(|node| node.get("memdev")).chain(machine.get("memory-backend"));
    let named: Vec<_> = named.collect();
    for backend in options.each("object", "qom-type") {
        let Some(id) = backend.get("id").filter(|id| named.contains(id)) else { continue };
        let is_shared = match backend.get("qom-type").map(String::as_str) {
            Some("memory-backend-memfd" | "memory-backend-shm") => switch(&backend, "share") != Some(false),
            Some("memory-backend-file") => switch(&backend, "share") == Some(true),
            _ => false,
        };
        ensure!(
            is_shared,
            "a card cannot reach the RAM of the backend {id}: make it a memory-backend-memfd with share=on"
        );
    }
    if !named.is_empty() {
        return Ok(Vec::new());
    }
    ensure!(
        !options.has("mem-path"),
        "a card cannot reach the RAM of -mem-path: use a memory-backend-file with share=on"
    );
    let memory = options.merged("m", "size");
    let size = memory.get("size").or(machine.get("memory.size")).map_or(DEFAULT_MEMORY, String::as_str);
    let unit = if memory.contains_key("size") && size.ends_with(|last: char| last.is_ascii_digit()) { "M" } else { "" };
    let backend = format!("memory-backend-memfd,id=bareib-ram,share=on,size={size}{unit}");
    Ok(["-object", &backend, "-machine", "memory-backend=bareib-ram"].map(String::from).into())
}

/// Refuses what fails on a route, and gives the arguments that it needs.
pub(super) fn fit_route(options: &Options, route: Route, version: QemuVersion) -> Result<Vec<String>> {
    if route == Route::VfioUser {
        return Ok(Vec::new());
    }
    let machine = options.merged("machine", "type");
    ensure!(
        !options.has("qtest"),
        "QEMU {version} takes the cards' interrupts through its one -qtest: use none, {REMEDY}"
    );
    let devices = options.each("device", "driver");
    if let Some(iommu) =
        devices.iter().filter_map(|device| device.get("driver")).find(|name| IOMMUS.contains(&name.as_str()))
    {
        bail!("in QEMU {version} the cards' DMA would bypass the {iommu}: leave that out");
    }
    ensure!(
        version <= LAST_WITH_PROXY_ON_Q35 || machine.get("type").is_some_and(|board| board == "microvm"),
        "QEMU {version} crashes with a card on this machine: use -machine microvm,pcie=on, QEMU {LAST_WITH_PROXY_ON_Q35}, {REMEDY}"
    );
    let several = options.merged("smp", "cpus").values().any(|count| count.parse().is_ok_and(|count: u32| count > 1));
    if !several || options.has("icount") {
        return Ok(Vec::new());
    }
    let accelerators = options.each("accel", "accel");
    let is_single = |accelerator: &Settings| accelerator.get("thread").is_some_and(|threads| threads == "single");
    ensure!(
        !options.has("enable-kvm") && !machine.contains_key("accel") && accelerators.iter().all(is_single),
        "CPUs that run in parallel can deadlock QEMU {version} on a card: use -accel tcg,thread=single, {REMEDY}"
    );
    Ok(if accelerators.is_empty() { vec!["-accel".into(), "tcg,thread=single".into()] } else { Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(line: &str, route: Route, version: QemuVersion) -> Result<String> {
        let options = Options::new(&line.split(' ').map(Into::into).collect::<Vec<_>>());
        Ok([fit_machine(&options)?, fit_route(&options, route, version)?].concat().join(" "))
    }

    #[test]
    fn a_command_line_gets_only_what_it_lacks() {
        let ram = |size| {
            format!(
                "-object memory-backend-memfd,id=bareib-ram,share=on,size={size} -machine memory-backend=bareib-ram"
            )
        };
        let cases = [
            ("disk.img", ram("128M")),
            ("-m 1G --m 512", ram("512M")),
            ("-m slots=2,size=1.5G -m maxmem=4G", ram("1.5G")),
            ("-append -s -name -daemonize -enable-kvm -m 64", ram("64M")),
            ("-gdb tcp:127.0.0.1:1 -gdb tcp:[::1]:1 -gdb tcp:localhost:1,ipv4=on -gdb unix:a:b", ram("128M")),
            ("-smp cores=2", ram("128M") + " -accel tcg,thread=single"),
            ("-smp 2 -accel tcg,thread=single", ram("128M")),
            ("-object memory-backend-ram,id=other", ram("128M")),
            ("-M q35,memory-backend=a -object memory-backend-file,id=a,mem-path=x,,share=off,share=on", String::new()),
            (r#"-numa node,memdev=a -object {"qom-type":"memory-backend-memfd","id":"a"}"#, String::new()),
        ];
        for (line, added) in cases {
            assert_eq!(fit(line, Route::Proxy, QemuVersion(7, 2)).unwrap(), added, "{line}");
        }
    }

    #[test]
    fn what_cannot_work_is_refused_with_its_cause() {
        // Whether vfio-user is a way out.
        let cases = [
            ("-daemonize", "background", false),
            ("-loadvm a", "never saved", false),
            ("-s", "anyone on the network", false),
            ("-gdb tcp::1234", "anyone on the network", false),
            ("-gdb tcp:0.0.0.0:1234", "anyone on the network", false),
            ("-M isapc", "no PCI bus", false),
            ("-M microvm", "pcie=on", false),
            ("-mem-path /tmp", "-mem-path", false),
            ("-M memory-backend=a -object memory-backend-ram,id=a", "backend a", false),
            (
                r#"-numa node,memdev=a -object {"qom-type":"memory-backend-memfd","id":"a","share":false}"#,
                "backend a",
                false,
            ),
            ("-qtest stdio", "its one -qtest", true),
            ("-device intel-iommu,intremap=on", "bypass the intel-iommu", true),
            ("-M q35", "crashes", true),
            ("-M microvm -M pcie=on -smp 2 -accel tcg", "deadlock", true),
            ("-M microvm,pcie=on -smp 2 -enable-kvm", "deadlock", true),
        ];
        for (line, cause, is_the_proxys) in cases {
            let error = fit(line, Route::Proxy, QemuVersion(10, 0)).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
            assert_eq!(fit(line, Route::VfioUser, QemuVersion(11, 1)).is_ok(), is_the_proxys, "{line}");
        }
    }
}
