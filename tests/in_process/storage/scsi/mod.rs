//! SCSI commands. CDBs and data are written in hexadecimal, a word for each field, as the standards lay them out.

mod blocks;
mod mode_select;
mod reports;
mod state;
mod verification;

use bareib_storage::srp::wire::Response;
use bareib_storage::{Grant, Unit};
use bareib_test_support::srp::{Buffer, ResponseIu, SrpSession};
use bareib_verbs::Wait;

use super::appliance::SLOW;
use super::srp::with_session;
use super::{Appliance, Options};

const ROOM: usize = 8192;
const READY: &str = "00";
const GOOD: &str = "good";

/// Bytes from hexadecimal words. `00*8` is eight zeros.
fn hex(text: &str) -> Vec<u8> {
    let word = |word: &str| {
        let (digits, times) = word.split_once('*').unwrap_or((word, "1"));
        let bytes = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
        bytes.collect::<Vec<_>>().repeat(times.parse().unwrap())
    };
    text.split_whitespace().flat_map(word).collect()
}

fn cdb(text: &str) -> [u8; 16] {
    bareib_mad::wire::fill(hex(text))
}

/// A status in words, with all that its sense data says.
fn verdict(answer: &ResponseIu) -> String {
    let sense = match answer.response().status() {
        0 => return GOOD.into(),
        Response::CHECK_CONDITION => &answer.0[Response::SIZE..],
        status => return format!("status {status:02x}"),
    };
    assert_eq!((sense.len(), sense[0] & 0x7f, sense[7]), (18, 0x70, 10));
    let mut words = format!("{:02x}/{:02x}/{:02x}", sense[2], sense[12], sense[13]);
    if sense[0] & 0x80 != 0 {
        words += &format!(" at {}", u32::from_be_bytes(sense[3..7].try_into().unwrap()));
    }
    match sense[15] & 0xf8 {
        0 => words,
        0xc8 => format!("{words} cdb {}.{}", sense[17], sense[15] & 7),
        0x88 => format!("{words} list {}.{}", sense[17], sense[15] & 7),
        flags => panic!("a field pointer has the flags {flags:#x}"),
    }
}

/// One LUN of one session.
#[derive(Clone, Copy)]
struct Lun<'a> {
    wait: Wait,
    host: &'a SrpSession,
    number: u8,
}

impl Lun<'_> {
    fn at(self, number: u8) -> Self {
        Self { number, ..self }
    }

    /// Runs a command with room for `room` bytes, and gives its verdict and what it sent.
    async fn fetch(self, cdb: [u8; 16], room: usize) -> (String, Vec<u8>) {
        self.host.memory.write(0, &vec![0xee; room]).unwrap();
        let answer = self
            .host
            .execute(self.wait, &self.host.build_command(self.number, cdb, false, &Buffer::Direct(0, room)))
            .await;
        assert!(!answer.response().in_over());
        let mut data = self.host.read_memory((0, room));
        let unused = data.split_off(room - answer.response().in_residual() as usize);
        assert!(unused.iter().all(|byte| *byte == 0xee));
        (verdict(&answer), data)
    }

    async fn data(self, command: &str) -> Vec<u8> {
        let (verdict, data) = self.fetch(cdb(command), ROOM).await;
        assert_eq!(verdict, GOOD, "{command}");
        data
    }

    /// Checks the data that each command gives.
    async fn gives(self, cases: &[(&str, &str)]) {
        for (command, expected) in cases {
            assert_eq!(format!("{:02x?}", self.data(command).await), format!("{:02x?}", hex(expected)), "{command}");
        }
    }

    /// Checks the verdict of each command, in turn. What follows a `<` is its data for the target.
    async fn ends(self, cases: &[(&str, &str)]) {
        for (command, expected) in cases {
            let found = match command.split_once('<') {
                Some((command, data)) => self.store(command, &hex(data)).await,
                None => self.fetch(cdb(command), ROOM).await.0,
            };
            assert_eq!(found, *expected, "{command}");
        }
    }

    async fn store(self, command: &str, data: &[u8]) -> String {
        self.host.memory.write(0, data).unwrap();
        let unit = self.host.build_command(self.number, cdb(command), true, &Buffer::Direct(0, data.len()));
        verdict(&self.host.execute(self.wait, &unit).await)
    }
}

/// Runs `test` on the slow disk's LUN, which has 2^33 blocks of 512 bytes.
fn with_lun(test: impl AsyncFn(Lun<'_>, Appliance)) {
    with_lun_of(&Options::default(), test);
}

fn with_lun_of(options: &Options, test: impl AsyncFn(Lun<'_>, Appliance)) {
    with_session(options, async |wait, _, appliance, host| {
        test(Lun { wait, host: &host, number: SLOW }, appliance).await
    });
}

/// Puts a changed unit in the place of the LUN's.
async fn replace(lun: Lun<'_>, appliance: Appliance, read_only: bool, change: impl FnOnce(Unit) -> Unit) {
    let find = |catalog: &bareib_storage::Catalog| {
        catalog.find(appliance.rule, lun.number).map(|(grant, unit)| (grant, unit.clone()))
    };
    let (grant, unit) = appliance.target.inspect(find).unwrap();
    appliance.target.remove_unit(grant.unit).unwrap();
    appliance.target.edit(|catalog| {
        let unit = catalog.add_unit(change(unit)).unwrap();
        catalog.map(appliance.rule, lun.number, Grant { read_only, ..Grant::new(unit) }).unwrap();
    });
    lun.ends(&[(READY, "06/3f/0e"), (READY, GOOD)]).await;
}

/// Makes the LUN 256 blocks of 4,096 bytes, 1 MiB into its disk.
async fn use_large_blocks(lun: Lun<'_>, appliance: Appliance) {
    replace(lun, appliance, false, |unit| Unit { offset: 1 << 20, blocks: 256, block_size: 4096, ..unit }).await;
}
