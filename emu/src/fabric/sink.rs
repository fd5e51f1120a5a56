//! A file that the fabric writes as it runs.

use std::io::{self, Write};

/// Takes whole records, and keeps its first error for the end.
pub(super) struct Sink {
    file: Box<dyn Write + Send>,
    outcome: io::Result<()>,
}

impl Sink {
    pub fn new(file: impl Write + Send + 'static) -> Self {
        Self { file: Box::new(file), outcome: Ok(()) }
    }

    pub fn write(&mut self, record: &[u8]) {
        if self.outcome.is_ok() {
            self.outcome = self.file.write_all(record);
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.outcome.and(self.file.flush())
    }
}
