//! `bareib attach` as the author of a driver runs it. The self-test stands in for that driver.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use bareib::{Drive, Event, Exit, Firmware, Lab, Machine};
use bareib_setup::{Cache, Qemu};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use tempfile::TempDir;

const BARE: &str = "-machine q35 -nodefaults -display none -nic none";
const SELF_TEST: &str = "-cpu max -m 64 -serial stdio -device isa-debug-exit,iobase=0xf4,iosize=4 -kernel self-test";
const PASSED: i32 = 33;
/// Far more than any step needs on a busy machine.
const PATIENCE: Duration = Duration::from_secs(300);

fn image() -> &'static [u8] {
    bareib::images::find("self-test").unwrap()
}

fn folder() -> TempDir {
    let folder = tempfile::Builder::new().prefix("it's a, b").tempdir().unwrap();
    fs::write(folder.path().join("self-test"), image()).unwrap();
    folder
}

/// A `~` stands for a space within a word.
fn attach(folder: &TempDir, words: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bareib"));
    command
        .arg("attach")
        .args(words.split(' ').map(|word| word.replace('~', " ")))
        .current_dir(folder)
        .env("TMPDIR", folder.path());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

/// Gives its standard output.
#[track_caller]
fn expect(mut child: Child, status: i32, complaint: &str) -> String {
    wait_until("bareib ends", || child.try_wait().unwrap().is_some());
    let Output { status: found, stdout, stderr } = child.wait_with_output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(found.code() == Some(status) && stderr.contains(complaint), "{found}:\n{stdout}{stderr}");
    stdout
}

/// Checks that each pattern, in which `*` is any text, is within a line of the trace.
#[track_caller]
fn expect_trace(folder: &TempDir, patterns: &[&str]) -> String {
    let trace = fs::read_to_string(folder.path().join("trace")).unwrap();
    for pattern in patterns {
        let fits = |line| pattern.split('*').try_fold(line, |rest: &str, part| Some(rest.split_once(part)?.1));
        assert!(trace.lines().any(|line| fits(line).is_some()), "no line of the trace has `{pattern}`");
    }
    trace
}

/// gdb's end of its remote protocol.
struct Debugger(BufReader<UnixStream>);

impl Debugger {
    fn connect(socket: &Path) -> Self {
        let mut stream = None;
        wait_until("the stub listens", || {
            stream = UnixStream::connect(socket).ok();
            stream.is_some()
        });
        let stream = stream.unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, packet: &str) {
        write!(self.0.get_mut(), "+${packet}#{:02x}", packet.bytes().fold(0, u8::wrapping_add)).unwrap();
    }

    fn ask(&mut self, packet: &str) -> String {
        self.send(packet);
        let mut reply = Vec::new();
        self.0.skip_until(b'$').and_then(|_| self.0.read_until(b'#', &mut reply)).unwrap();
        self.0.read_exact(&mut [0; 2]).unwrap();
        String::from_utf8(reply).unwrap().trim_end_matches('#').to_owned()
    }
}

/// The address of a function that runs in the interrupt of a completion.
fn completion_handler() -> u64 {
    let file = ElfBytes::<LittleEndian>::minimal_parse(image()).unwrap();
    let (symbols, names) = file.symbol_table().unwrap().unwrap();
    let is_handler = |name: &str| name.contains("Tally") && name.contains("10completion");
    symbols.iter().find(|symbol| is_handler(names.get(symbol.st_name as usize).unwrap())).unwrap().st_value
}

#[test]
fn a_driver_is_traced_and_debugged_beside_the_appliance() {
    /// Where the instruction pointer is in the hex digits of all registers.
    const POINTER: std::ops::Range<usize> = 256..272;
    let folder = folder();
    let options = "--appliance --verbose --gdb gdb --trace trace --pcap pcap";
    let mut child = attach(&folder, &format!("{options} -- {BARE} {SELF_TEST} -append no_pin~link_seconds=250"));
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);

    let (mut gdb, entry) = (Debugger::connect(&folder.path().join("gdb")), completion_handler());
    assert_eq!(gdb.ask(&format!("Z1,{entry:x},1")), "OK");
    assert!(gdb.ask("c").starts_with("T05"));
    assert_eq!(gdb.ask("g")[POINTER], format!("{:016x}", entry.swap_bytes()));
    assert!(messages.any(|line| line == "appliance | (stopped with the guest)"));
    assert_eq!(gdb.ask(&format!("z1,{entry:x},1")), "OK");
    gdb.send("c");

    let console = expect(child, PASSED, "");
    assert!(console.contains("16 down, 15 active"), "{console}");
    let trace = expect_trace(
        &folder,
        &[
            "card 0: reset by the driver",
            "card 0: command QUERY_FW modifier=0 number=0x0 in=0x0 out=0x*: OK",
            "card 0:   out FirmwareInfo * major=0x2",
            "card 0: command SET_ICM_SIZE *: OK result=0x",
            "card 0: command INIT_TO_RTR_QP * token=0x*: OK",
            "card 0:   in QpMailbox * context.service=RC * context.path.lid=0x",
            "card 0: doorbell send qpn=0x* index=0x0 uar=0x",
            "card 0: doorbell send qpn=0x* index=0x1 uar=0x",
            "card 0: doorbell cq sequence=0x1 command=NEXT cq=0x* consumer_index=0x0",
            "card 0: doorbell eq eq=0x* arm=0x1 consumer_index=0x1 ",
        ],
    );
    assert!(!trace.contains("card 1"), "the appliance is traced too");
    assert!(fs::metadata(folder.path().join("pcap")).unwrap().len() > 1000);
}

#[test]
fn vfio_user_carries_the_pin_of_a_card_behind_a_bridge() {
    let folder = folder();
    let options = "--vfio-user --card sinai --bus upstream --trace trace";
    let machine = format!("{BARE} -device pcie-root-port,id=upstream {SELF_TEST} -append link_seconds=0");
    let console = expect(attach(&folder, &format!("{options} -- {machine}")), PASSED, "through vfio-user");
    assert!(console.contains("0000:01:00.0 [15b3:6274]") && console.contains("ok      pin interrupts"), "{console}");
    expect_trace(
        &folder,
        &["doorbell send count=0x1 index=0x0 * opcode=SEND qpn=0x", "doorbell eq eq=0x* consumer_index=0x"],
    );
}

#[test]
fn the_console_is_the_users_and_a_violation_lets_the_guest_go_on() {
    let folder = folder();
    let mut child = attach(&folder, "--trace trace -- -machine q35 -vga none -nic none -nographic -S");
    // Ctrl-a c leads to the monitor, which writes the word at 0x58 of the card's configuration space.
    let keys = "\x01c".to_owned() + &"o/w 0xcf8 0x80000858\no/w 0xcfc 0\n".repeat(12) + "print 6*7\nquit\n";
    child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    let console = expect(child, 4, "0x58 is no setting to be restored\nbareib: further violations go only");
    assert!(console.contains("0x2a"), "{console}");
    assert_eq!(expect_trace(&folder, &[]).matches("card 0: violation Register: configuration space").count(), 12);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = folder();
    let nine = "--card tavor ".repeat(9);
    let cases = [
        ("--card tavor".into(), 2, "<QEMU ARGUMENTS>"),
        (format!("--no-sm -- {BARE}"), 2, "--appliance"),
        (format!("{nine}-- {BARE}"), 1, "1 to 8 cards"),
        (format!("-- {BARE} -daemonize"), 1, "-daemonize"),
        (format!("-- ./absent {BARE}"), 1, "./absent is unusable"),
        (format!("-- true {BARE}"), 1, "it is not QEMU"),
        (format!("--gdb self-test -- {BARE}"), 1, "cannot listen for gdb at self-test: it exists"),
        (format!("--trace absent/trace -- {BARE}"), 1, "cannot write the trace absent/trace"),
        (format!("--bus absent -- {BARE}"), 1, "Bus 'absent' not found"),
        (
            format!("--trace /dev/full -- {BARE} {SELF_TEST} -append no_pin~link_seconds=0"),
            1,
            "the trace: No space left",
        ),
    ];
    for (words, status, complaint) in cases {
        expect(attach(&folder, &words), status, complaint);
    }
    assert_eq!(fs::read(folder.path().join("self-test")).unwrap(), image());
}

/// Writes the script `qemu`, which runs QEMU as its child.
fn wrap_qemu(folder: &Path) -> PathBuf {
    let qemu = Qemu::locate(&Cache::open().unwrap()).unwrap().command();
    let settings = qemu.get_envs().map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
    let words = [qemu.get_program()].into_iter().chain(qemu.get_args()).map(|word| word.display().to_string());
    let words: String = settings.chain(words).map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect();
    let script = folder.join("qemu");
    fs::write(&script, format!("#!/bin/sh\nenv{words} \"$@\"\nexit\n")).unwrap();
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    script
}

/// The appliance's machine is one of a lab, and `BAREIB_QEMU` may name a script too.
#[test]
fn a_qemu_under_a_script_ends_with_its_lab() {
    let run = thread::spawn(|| {
        let folder = tempfile::tempdir().unwrap();
        let mut lab = Lab::new(Qemu::at(&wrap_qemu(folder.path())).unwrap()).unwrap();
        // The firmware waits for ever on a blank disc.
        let blank = Machine::new("idle", lab.store("disc", &[0; 4096]).unwrap());
        let machine = lab.boot(blank.through(&Cache::open().unwrap(), Firmware::Bios, Drive::Cd).unwrap()).unwrap();
        lab.monitor(machine).ask("info status").unwrap();
        lab.stop(machine);
        lab.next_event(Instant::now() + PATIENCE / 2).unwrap() == Event::Exit(machine, Exit::Stopped)
    });
    wait_until("the lab has ended", || run.is_finished());
    assert!(run.join().unwrap());
}

#[test]
fn a_qemu_under_a_script_does_not_outlive_a_killed_command() {
    let folder = folder();
    wrap_qemu(folder.path());
    let mut child = attach(&folder, &format!("--gdb gdb -- ./qemu {BARE} -pidfile pid"));
    assert!(Debugger::connect(&folder.path().join("gdb")).ask("?").starts_with('T'));
    let process = format!("/proc/{}/cmdline", fs::read_to_string(folder.path().join("pid")).unwrap().trim());
    let is_running = || fs::read(&process).is_ok_and(|line| !line.is_empty());
    assert!(is_running());
    child.kill().and_then(|()| child.wait()).unwrap();
    wait_until("QEMU has ended", || !is_running());
    wait_until("only the image and the script are left", || fs::read_dir(&folder).unwrap().count() == 2);
}
