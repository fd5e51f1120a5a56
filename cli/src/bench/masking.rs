//! Finds the longest interval with interrupts masked, in QEMU's instruction log. The image needs no instrumentation.

use std::io::BufRead;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::abi::{PF_X, PT_LOAD};
use elf::endian::LittleEndian;

use super::profile::{Profile, read_addresses};

const CLI: &[u8] = &[0xfa];
const STI: &[u8] = &[0xfb];
const IRETQ: &[u8] = &[0x48, 0xcf];

/// The machine code of a unikernel. It changes RFLAGS.IF only by `cli`, `sti`, an interrupt gate and `iretq`.
pub struct Code<'a> {
    /// Each executable segment, with its virtual address.
    segments: Vec<(u64, &'a [u8])>,
    /// Where the interrupt gates lead.
    interrupt_stubs: RangeInclusive<u64>,
}

impl<'a> Code<'a> {
    pub fn parse(image: &'a [u8]) -> Result<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(image)?;
        let (symbols, names) = elf.symbol_table()?.context("the image has no symbols")?;
        let find_symbol = |name: &str| {
            let symbol = symbols.iter().find(|symbol| names.get(symbol.st_name as usize).is_ok_and(|it| it == name));
            symbol.map(|symbol| symbol.st_value).with_context(|| format!("the image has no symbol {name}"))
        };
        let interrupt_stubs = find_symbol("bareib_interrupt_stubs")?..=find_symbol("bareib_spurious_stub")?;
        let headers = elf.segments().into_iter().flatten();
        let executable = headers.filter(|header| header.p_type == PT_LOAD && header.p_flags & PF_X != 0);
        let segments = executable.map(|header| Ok((header.p_vaddr, elf.segment_data(&header)?)));
        Ok(Self { segments: segments.collect::<Result<_>>()?, interrupt_stubs })
    }

    fn get_bytes(&self, address: u64) -> Result<&[u8]> {
        let find_in = |&(start, bytes): &(u64, &'a [u8])| {
            bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(find_in).with_context(|| format!("address {address:#x} is in no code segment"))
    }

    /// Returns the instructions of the longest masked interval in the log of one CPU, including those at both ends.
    pub fn find_longest_interval(&self, log: impl BufRead) -> Result<Profile> {
        let (mut longest, mut current) = (Vec::new(), Vec::new());
        read_addresses(log, |address| {
            let bytes = self.get_bytes(address)?;
            if !current.is_empty() || bytes.starts_with(CLI) || self.interrupt_stubs.contains(&address) {
                current.push(address);
            }
            if bytes.starts_with(STI) || bytes.starts_with(IRETQ) {
                if current.len() > longest.len() {
                    std::mem::swap(&mut longest, &mut current);
                }
                current.clear();
            }
            Ok(())
        })?;
        Ok(Profile::from_addresses(if current.len() > longest.len() { current } else { longest }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From 0x100: `nop`, `cli`, `sti`, and a stub of `push rdi`, `iretq`.
    fn measure_longest_interval(addresses: &[u64]) -> Result<u64> {
        let code =
            Code { segments: vec![(0x100, &[0x90, 0xfa, 0xfb, 0x57, 0x48, 0xcf])], interrupt_stubs: 0x103..=0x104 };
        let log = String::from_iter(addresses.iter().map(|address| format!("Trace 0: 0x7f00 [0/{address:x}/0/0]\n")));
        Ok(code.find_longest_interval(log.as_bytes())?.instruction_count())
    }

    #[test]
    fn an_interval_runs_from_cli_to_sti_and_excludes_unmasked_code() {
        let addresses = [0x100, 0x101, 0x100, 0x100, 0x102, 0x100, 0x100, 0x100, 0x100, 0x100, 0x101, 0x102];
        assert_eq!(measure_longest_interval(&addresses).unwrap(), 4);
    }

    #[test]
    fn a_handler_is_one_interval_despite_a_nested_cli() {
        assert_eq!(measure_longest_interval(&[0x100, 0x103, 0x100, 0x101, 0x100, 0x104, 0x100]).unwrap(), 5);
    }

    #[test]
    fn an_interval_that_is_open_at_the_end_of_the_log_counts() {
        assert_eq!(measure_longest_interval(&[0x101, 0x102, 0x101, 0x100, 0x100]).unwrap(), 3);
    }

    #[test]
    fn an_address_outside_the_image_is_an_error() {
        assert_eq!(measure_longest_interval(&[0x106]).unwrap_err().to_string(), "address 0x106 is in no code segment");
    }

    #[test]
    fn the_appliance_has_its_stubs_and_their_iretq() {
        let code = Code::parse(crate::images::find("target").unwrap()).unwrap();
        assert!(code.get_bytes(*code.interrupt_stubs.end()).unwrap().starts_with(IRETQ));
    }
}
