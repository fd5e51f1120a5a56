//! GRUB's loaders and scripts.

use std::path::PathBuf;
use std::process::Command;

use bareib_setup::DiscTools;

use super::{KERNEL, MODULE};

/// All that the scripts need is inside the loader, so the disc has no modules.
const MODULES: [&str; 6] = ["iso9660", "search_fs_file", "normal", "multiboot2", "boot", "echo"];

/// Failing these, a BIOS stays in text mode and UEFI picks its own. Left to itself, GRUB might choose a mode with a
/// palette, and it crashes when it passes one on.
const VIDEO_MODES: &str = "1024x768x32,1024x768x24,1024x768x16";

/// A kind of firmware, as GRUB knows it.
pub(super) struct Platform {
    folder: &'static str,
    format: &'static str,
    drivers: &'static [&'static str],
}

pub(super) const BIOS: Platform =
    Platform { folder: "i386-pc", format: "i386-pc-eltorito", drivers: &["biosdisk", "vbe"] };
pub(super) const UEFI: Platform = Platform { folder: "x86_64-efi", format: "x86_64-efi", drivers: &["efi_gop"] };

impl Platform {
    /// A command that lacks only its early script and its output.
    pub(super) fn make_loader(&self, tools: &DiscTools) -> Command {
        let mut command = tools.command("grub-mkimage");
        command.arg("--directory").arg(tools.grub_folder(self.folder));
        command.args(["--format", self.format, "--prefix=/boot/grub"]).args(self.drivers).args(MODULES);
        command
    }

    pub(super) fn boot_sector(&self, tools: &DiscTools) -> PathBuf {
        tools.grub_folder(self.folder).join("boot_hybrid.img")
    }
}

/// What the loader runs first: it looks for the disc that has the file `marker`.
pub(super) fn early_script(marker: &str) -> String {
    format!("search.file /{marker} root\nset prefix=($root)/boot/grub\n")
}

/// `grub.cfg`, which boots at once. If a file cannot be loaded, GRUB's error and its prompt stay on the screen.
pub(super) fn script(command_line: &str, has_module: bool) -> String {
    let words: String = command_line.split_ascii_whitespace().map(|word| format!(" {}", quote(word))).collect();
    let boot = if has_module { format!("if module2 /{MODULE}; then boot; fi") } else { "boot".into() };
    format!(
        "echo 'Loading bareib'\nif multiboot2 /{KERNEL}{words}; then\n    set gfxpayload={VIDEO_MODES}\n    {boot}\nfi\n"
    )
}

/// Between single quotes, only a single quote means anything.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appended_text_stays_on_its_line_and_in_its_quotes() {
        let script = script(" a=$b;\nreboot it's\t#", false);
        assert_eq!(script.lines().nth(1), Some(r"if multiboot2 /boot/kernel 'a=$b;' 'reboot' 'it'\''s' '#'; then"));
    }
}
