//! What the tasks and handlers of one run share: its chronicle, and its record of what has happened.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};

use super::Reached;
use super::end::End;
use super::plants::Plant;
use crate::chronicle::Chronicle;
use crate::lock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Anything may happen.
    Storm,
    /// Every identifier is given up.
    Closing,
    /// The application does nothing odd, and the fabric nothing at all.
    Probe,
}

pub struct Record {
    pub stage: Stage,
    /// By serial number.
    pub ends: Vec<&'static End>,
    /// How often each machine has lost its device.
    pub losses: [u32; 2],
}

pub struct Run {
    record: Mutex<Record>,
    chronicle: Chronicle<Reached, Plant>,
}

impl Deref for Run {
    type Target = Chronicle<Reached, Plant>;

    fn deref(&self) -> &Self::Target {
        &self.chronicle
    }
}

impl Run {
    pub fn new(chronicle: Chronicle<Reached, Plant>) -> Self {
        Self { record: Mutex::new(Record { stage: Stage::Storm, ends: Vec::new(), losses: [0; 2] }), chronicle }
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    pub fn stage(&self) -> Stage {
        self.record().stage
    }

    pub fn ends(&self) -> Vec<&'static End> {
        self.record().ends.clone()
    }

    pub fn end(&self, serial: u64) -> &'static End {
        self.record().ends[serial as usize]
    }

    /// True one time in `odds`, during the storm.
    pub fn whim(&self, odds: usize) -> bool {
        self.stage() == Stage::Storm && self.one_in(odds)
    }
}
