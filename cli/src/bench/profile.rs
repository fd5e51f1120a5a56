//! Where a unikernel's instructions go, from QEMU's log of each one.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::BufRead;

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::{STT_FUNC, STT_NOTYPE};
use elf::endian::LittleEndian;

/// What QEMU logs after an instruction that it has logged, but has yet to run.
const RETRACTIONS: [&str; 2] = ["Stopped execution of TB chain", "cpu_io_recompile: rewound"];

/// How often each address was run.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Profile(BTreeMap<u64, u64>);

/// Calls `visit` with the address of each instruction, in the `exec` log of a QEMU that translates one at a time.
pub fn read_addresses(log: impl BufRead, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
    let mut last = None;
    for line in log.lines() {
        let line = line?;
        if RETRACTIONS.iter().any(|retraction| line.starts_with(retraction)) {
            last = None;
        } else if let Some(address) = line.strip_prefix("Trace ").and_then(|rest| rest.split('/').nth(1)) {
            last.replace(u64::from_str_radix(address, 16)?).map_or(Ok(()), &mut visit)?;
        }
    }
    last.map_or(Ok(()), visit)
}

impl Profile {
    /// Counts every instruction of the log.
    pub fn read(log: impl BufRead) -> Result<Self> {
        let mut profile = Self::default();
        read_addresses(log, |address| {
            profile.add_instruction(address);
            Ok(())
        })?;
        Ok(profile)
    }

    pub fn from_addresses(addresses: Vec<u64>) -> Self {
        let mut profile = Self::default();
        addresses.into_iter().for_each(|address| profile.add_instruction(address));
        profile
    }

    fn add_instruction(&mut self, address: u64) {
        *self.0.entry(address).or_default() += 1;
    }

    pub fn instruction_count(&self) -> u64 {
        self.0.values().sum()
    }

    /// The instructions for each of `operations`: by the functions of `image`, dearest first, and then by address.
    pub fn describe(&self, image: &[u8], operations: u64) -> Result<String> {
        let (symbols, names) =
            ElfBytes::<LittleEndian>::minimal_parse(image)?.symbol_table()?.context("the image has no symbols")?;
        let mut starts = BTreeMap::new();
        for symbol in symbols.iter().filter(|symbol| [STT_FUNC, STT_NOTYPE].contains(&symbol.st_symtype())) {
            starts.insert(symbol.st_value, names.get(symbol.st_name as usize)?);
        }
        let mut functions = BTreeMap::<&str, u64>::new();
        for (address, count) in &self.0 {
            *functions.entry(starts.range(..=address).next_back().map_or("", |(_, name)| name)).or_default() += count;
        }
        let mut functions = Vec::from_iter(functions);
        functions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));

        let each = |count: u64| count as f64 / operations as f64;
        let mut text =
            format!("{:10.1}  in all, for each of {operations} operations\n", each(self.instruction_count()));
        for (name, count) in functions {
            writeln!(text, "{:10.1}  {:#}", each(count), rustc_demangle::demangle(name))?;
        }
        text.push('\n');
        self.0.iter().try_for_each(|(address, count)| writeln!(text, "{:10.3}  {address:#x}", each(*count)))?;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_that_was_put_off_counts_once() {
        let run = |address: &str| format!("Trace 0: 0x7f00 [0000000000000000/{address}/0040c2b0/ff020201] name\n");
        let log = [
            run("0000000000100010"),
            run("0000000000100013"),
            "cpu_io_recompile: rewound execution of TB to 0000000000100013\n".into(),
            run("0000000000100013"),
            run("0000000000100010"),
            "Stopped execution of TB chain before 0x7f00 [0000000000100010] name\n".into(),
            run("0000000000100010"),
        ];
        assert_eq!(Profile::read(log.concat().as_bytes()).unwrap(), Profile([(0x10_0010, 2), (0x10_0013, 1)].into()));
    }
}
