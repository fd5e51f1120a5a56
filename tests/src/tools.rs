//! What all tests share, each made on first use.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use bareib_setup::debian::Suite;
use bareib_setup::{Cache, GuestBuilder, Images, Qemu, progress};

static IMAGES: LazyLock<Result<Images>> = LazyLock::new(|| {
    progress("building the guest test images");
    GuestBuilder::new(&Cache::open()?)?.build("bareib-guest-tests")
});
static USUAL_QEMU: LazyLock<Result<Qemu>> = LazyLock::new(|| Qemu::locate(&Cache::open()?));

fn shared<T>(made: &'static Result<T>) -> Result<&'static T> {
    made.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// The file of the guest test image `name`.
pub(crate) fn image(name: &str) -> Result<PathBuf> {
    shared(&IMAGES)?.files.get(name).cloned().with_context(|| format!("there is no guest test image {name}"))
}

/// The QEMU of a Debian suite, or else the one that the `bareib` command would use.
pub(crate) fn qemu(suite: Option<Suite>) -> Result<Qemu> {
    suite.map_or_else(|| shared(&USUAL_QEMU).cloned(), |suite| Qemu::fetch(&Cache::open()?, suite))
}
