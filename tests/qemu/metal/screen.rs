//! Machines with no serial port, whose screen is read back and whose keyboard is typed on.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use bareib::{CardKind, Cause, Configuration, Disc, Drive, Event, Firmware, Lab, Machine, MachineId, Wiring};
use bareib_tests::{Plan, Rig};
use serde_json::json;

use super::{FIRMWARES, REAL_CPU, machine, read_memory, scenario, test_disc};

const GLANCE: Duration = Duration::from_millis(300);
const GLYPH_HEIGHT: usize = 16;
const PSF1_HEADER: usize = 4;

const CONFIGURATION: &str = "
    name = 'vault'
    disk = { name = 'ram', ram = '2MiB' }
    lun = { name = 'first', disk = 'ram' }
    access = { name = 'all', anyone = true, luns = 'first' }
    card = { guid = '0x0002c90300ba0100', port = { number = 1 } }
";

pub fn add(plan: &mut Plan) {
    scenario(plan, "bios::the_screen_and_keyboard_are_a_console", |rig| console(rig, Firmware::Bios, "VGA"));
    for (name, firmware, adapter) in [
        ("uefi::the_screen_and_keyboard_are_a_console", Firmware::Uefi, "VGA"),
        ("bios::an_old_adapter_will_do", Firmware::Bios, "cirrus-vga"),
    ] {
        scenario(plan, name, move |rig| console(rig, firmware, adapter)).long();
    }
    scenario(plan, "bios::text_mode_will_do", text_mode).long();
    for (name, firmware) in FIRMWARES {
        let test = format!("{name}::the_self_test_leaves_its_report_on_the_screen");
        scenario(plan, &test, move |rig| self_test(rig, firmware)).long();
        scenario(plan, &format!("{name}::an_early_error_is_shown"), move |rig| early_error(rig, firmware)).long();
    }
}

/// Someone at a machine's monitor and keyboard.
struct Viewer {
    lab: Lab,
    machine: MachineId,
    deadline: Instant,
    read: fn(&mut Self) -> Result<Vec<String>>,
}

impl Viewer {
    fn boot(rig: &Rig, adapter: &str, build: impl FnOnce(&Lab) -> Result<Machine>) -> Result<Self> {
        let mut lab = rig.lab()?;
        let machine =
            lab.boot(build(&lab)?.without_serial_port().qemu_args(REAL_CPU).qemu_args(["-device", adapter]))?;
        lab.wire(Wiring::Switch, 2)?;
        Ok(Self { lab, machine, deadline: rig.deadline, read: Self::read_pixels })
    }

    /// The lines on QEMU's display. A cell that is not exactly a character of the font reads as U+FFFD.
    fn read_pixels(&mut self) -> Result<Vec<String>> {
        let file = self.lab.scratch("screen.ppm");
        self.lab.monitor(self.machine).execute("screendump", json!({ "filename": file }))?;
        let picture = fs::read(file)?;
        let [_, size, _, pixels] = picture.splitn(4, |&byte| byte == b'\n').collect::<Vec<_>>()[..] else {
            bail!("QEMU's picture is no PPM");
        };
        let width: usize = str::from_utf8(size)?.split(' ').next().context("no width")?.parse()?;
        let is_lit: Vec<_> = pixels.chunks(3).map(|pixel| pixel.iter().all(|&colour| colour > 0x80)).collect();
        let glyphs = spleen_font::FONT_8X16[PSF1_HEADER..].chunks(GLYPH_HEIGHT).zip('\0'..='~').skip(b' '.into());
        let character = |row: &[bool], x: usize| {
            let bits = |line: &[bool]| line[x..x + 8].iter().fold(0, |bits, &lit| bits << 1 | u8::from(lit));
            let cell: Vec<_> = row.chunks(width).map(bits).collect();
            glyphs.clone().find(|(glyph, _)| **glyph == cell).map_or(char::REPLACEMENT_CHARACTER, |(_, name)| name)
        };
        let line = |row| (0..width / 8).map(|column| character(row, 8 * column)).collect();
        Ok(is_lit.chunks_exact(width * GLYPH_HEIGHT).map(line).collect())
    }

    /// The lines in the memory of VGA's text mode.
    fn read_cells(&mut self) -> Result<Vec<String>> {
        let cells = read_memory(&mut self.lab, self.machine, 0xb8000, 2 * 80 * 25)?;
        let character = |cell: &[u8]| if cell[1] == 0 { ' ' } else { char::from(cell[0]) };
        Ok(cells.chunks(2 * 80).map(|row| row.chunks(2).map(character).collect()).collect())
    }

    /// Looks until `is_wanted` says so of the screen's text, which has no spaces at the ends of lines or below the last.
    fn watch(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<String> {
        loop {
            let lines = (self.read)(self)?;
            let text = lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n");
            if is_wanted(text.trim_end()) {
                return Ok(text.trim_end().into());
            }
            ensure!(Instant::now() < self.deadline, "timed out, and the screen shows\n{}", text.trim_end());
            match self.lab.next_event(Instant::now() + GLANCE) {
                Ok(Event::Line(_, line)) => bail!("there is a serial port, which says {line:?}"),
                Ok(Event::Exit(machine, exit)) => bail!("{}\n{text}", self.lab.ended(machine, exit)),
                Err(failure) if failure.cause == Cause::TimedOut => {}
                Err(failure) => bail!(failure),
            }
        }
    }

    /// Presses keys by QEMU's names for them.
    fn press(&mut self, keys: &str) -> Result<()> {
        keys.split(' ').try_for_each(|key| self.lab.monitor(self.machine).command(&format!("sendkey {key} 1")))
    }
}

fn console(rig: &Rig, firmware: Firmware, adapter: &str) -> Result<()> {
    let disc =
        Disc::embedded("target")?.configure(&Configuration::parse(CONFIGURATION.as_bytes())?)?.append("log=warn")?;
    let mut viewer =
        Viewer::boot(rig, adapter, |lab| Ok(machine(lab, &disc, firmware, Drive::Cd)?.card(CardKind::default())))?;
    let start = ["\nbareib vault has started; type help for its commands\n", "port 2 has a link"];
    let mut all = viewer.watch(|text| start.iter().all(|part| text.contains(part)) && text.ends_with("\n_"))?;
    all.pop();

    viewer.press("shift-r u l x backspace e s ret")?;
    viewer.watch(|text| text.starts_with(&format!("{all}Rules\n")) && text.ends_with("shows first as 0\nok\n_"))?;
    viewer.press("h e l p ret")?;
    all = viewer.watch(|text| text.ends_with("flushes the disks and stops\nok\n_"))?;
    all.pop();
    let help = all[all.rfind("\nhelp\n").context("no echo")? + 1..].to_owned();
    // That is more than the screen holds, and what stays must be exactly the end of it.
    for key in ["a", "b", "c"] {
        viewer.press(&format!("h e l p ret {key} ret"))?;
        all += &format!("{help}{key}\nerror: there is no such command; help lists them\n");
        viewer
            .watch(|text| format!("{all}_").ends_with(text) && text.lines().count() >= all.lines().count().min(43))?;
    }
    viewer.lab.finish()
}

/// The adapter has too little memory for any graphics but those with a palette.
fn text_mode(rig: &Rig) -> Result<()> {
    let disc = test_disc(rig, "staged", "case=console::echoes_lines log=warn")?;
    let mut viewer = Viewer::boot(rig, "VGA,vgamem_mb=1", |lab| machine(lab, &disc, Firmware::Bios, Drive::Usb))?;
    viewer.read = Viewer::read_cells;
    viewer.watch(|text| text == "ready\n_")?;
    viewer.press("h i ret e n d ret")?;
    viewer.watch(|text| text == "ready\nOk(\"hi\")\npassed console::echoes_lines\n_").map(drop)
}

fn self_test(rig: &Rig, firmware: Firmware) -> Result<()> {
    let disc = Disc::embedded("self-test")?.append("link_seconds=1")?;
    let mut viewer =
        Viewer::boot(rig, "VGA", |lab| Ok(machine(lab, &disc, firmware, Drive::Usb)?.card(CardKind::default())))?;
    let text = viewer.watch(|text| text.ends_with(" ====\n_") && !text.ends_with("self-test ====\n_"))?;
    let (_, report) =
        text.split_once("self-test ====\n").with_context(|| format!("the report has no head:\n{text}"))?;
    ensure!(report.contains(&Lab::guid(0, 0).to_string()) && report.ends_with("==== PASSED ====\n_"), "{text}");
    ensure!(report.is_ascii() && !report.contains("not run"), "{text}");
    while !viewer.lab.monitor(viewer.machine).ask("info registers")?.contains("HLT=1") {
        ensure!(Instant::now() < rig.deadline, "the machine does not halt");
        thread::sleep(GLANCE);
    }
    viewer.watch(|later| later == text)?;
    viewer.lab.finish()
}

fn early_error(rig: &Rig, firmware: Firmware) -> Result<()> {
    let disc = test_disc(rig, "staged", "log=loud")?;
    let mut viewer = Viewer::boot(rig, "VGA", |lab| machine(lab, &disc, firmware, Drive::Usb))?;
    viewer.watch(|text| text == "error: log= takes off, error, warn, info, debug or trace\n_").map(drop)
}
