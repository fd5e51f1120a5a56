use bareib_verbs::driver::Driver;
use bareib_verbs::{CqHandler, CqRef, Interrupt, Wait};

struct Passing;

impl<D: Driver> CqHandler<D> for Passing {
    fn completion(&self, interrupt: &Interrupt, cq: CqRef<D>) {
        cq.device().quiesce(interrupt);
    }
}

struct Keeping(Wait);

impl<D: Driver> CqHandler<D> for Keeping {
    fn completion(&self, _: &Interrupt, cq: CqRef<D>) {
        cq.device().quiesce(self.0);
    }
}

fn main() {}
