//! A request that is repeated until it has a response.

use bareib_verbs::time::{Duration, Instant};

use crate::wire::{Mad, MadStatus, response};

/// How long to wait for a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// The wait after each try.
    pub interval: Duration,
    /// How often the request is sent.
    pub tries: u8,
}

impl Retry {
    /// What a subnet administrator is given: 12 tries in 3 seconds.
    pub const ADMINISTRATION: Self = Self { interval: Duration::from_millis(250), tries: 12 };
}

/// What an [`Exchange`] needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send the request now, and wait until this moment.
    Send(Instant),
    /// Go on waiting until this moment.
    Wait(Instant),
    /// The last try has had its time.
    TimedOut,
}

/// The timing of one request. It owns neither clock nor device.
///
/// Every try is the same datagram, so a late response to an early one counts.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    retry: Retry,
    deadline: Instant,
}

impl Exchange {
    /// An exchange in which nothing has been sent.
    pub const fn new(retry: Retry) -> Self {
        Self { retry, deadline: Instant::ZERO }
    }

    /// What to do at `now`, there being no response yet.
    pub fn poll(&mut self, now: Instant) -> Step {
        if now < self.deadline {
            return Step::Wait(self.deadline);
        }
        let Some(tries) = self.retry.tries.checked_sub(1) else { return Step::TimedOut };
        self.retry.tries = tries;
        self.deadline = now + self.retry.interval;
        Step::Send(self.deadline)
    }

    /// Whether `mad` ends the exchange of `request`. A busy agent is asked again at the next try.
    pub fn is_answer(request: &Mad, mad: &Mad) -> bool {
        mad.transaction() == request.transaction()
            && mad.class() == request.class()
            && mad.method() == response(request, MadStatus::OK).method()
            && mad.status().0 & MadStatus::BUSY.0 == 0
    }
}

#[cfg(test)]
mod tests {
    use bareib_verbs::Gid;

    use super::*;
    use crate::PathQuery;
    use crate::wire::{Class, SaMad};

    #[test]
    fn a_request_is_tried_as_often_as_asked_and_then_times_out() {
        let at = |millis| Instant::ZERO + Duration::from_millis(millis);
        let mut exchange = Exchange::new(Retry { interval: Duration::from_millis(10), tries: 2 });
        let steps = [5, 14, 17, 26, 27].map(|millis| exchange.poll(at(millis)));
        assert_eq!(
            steps,
            [Step::Send(at(15)), Step::Wait(at(15)), Step::Send(at(27)), Step::Wait(at(27)), Step::TimedOut]
        );
    }

    #[test]
    fn only_its_own_response_ends_an_exchange() {
        let asked = PathQuery::to(Gid::default()).request(Gid::default()).with_transaction(7);
        let answer = response(&asked, SaMad::NO_RECORDS);
        assert!(Exchange::is_answer(&asked, &answer));
        let others =
            [asked, answer.with_transaction(8), answer.with_class(Class::DEVICE), answer.with_status(MadStatus::BUSY)];
        assert_eq!(others.map(|other| Exchange::is_answer(&asked, &other)), [false; 4]);
    }
}
