//! Linux's half of each meeting with the unikernel.

use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::thread::sleep;
use std::time::Duration;

use crate::abi::*;
use crate::cm::{ESTABLISHED, Endpoint, REJECTED};
use crate::link::{atomic, rdma, signalled};
use crate::meeting::*;
use crate::verbs::{Card, qp_request, wait_for};

const OWN: Side = Side::Linux;
const PEER: Side = Side::Unikernel;

/// Reasons for a rejection.
const NOBODY_LISTENS: i32 = 8;
const CONSUMER: i32 = 28;

/// The bit of a completion's opcode that marks a receive, and that of its flags which marks immediate data.
const RECEIVED: u32 = 1 << 7;
const HAS_IMMEDIATE: u32 = 2;

pub fn meet_all(own: Ipv6Addr, peer: Ipv6Addr) {
    let card = &Card::open_for_connections();
    for meeting in meetings() {
        card.write(&(0..MEMORY).map(|offset| meeting.initial(OWN, offset)).collect::<Vec<_>>());
        let transport = if meeting.kind == Kind::Unreliable { UC } else { RC };
        let end = End { card, meeting, transport };
        if meeting.caller == OWN {
            end.call(own, peer)
        } else {
            end.answer(own)
        }
        println!("passed {meeting:?}");
    }
}

struct Queues {
    qp: Handle,
    cq: Handle,
}

struct End<'a> {
    card: &'a Card,
    meeting: Meeting,
    transport: u32,
}

impl End<'_> {
    fn call(&self, own: Ipv6Addr, peer: Ipv6Addr) {
        let (endpoint, queues, answer) = wait_for(|| {
            let endpoint = Endpoint::new(own, Some(peer), self.meeting.port, self.transport);
            let (queues, answer) = (self.prepare(&endpoint), endpoint.connect(&self.greeting::<REQ_DATA>()));
            if (answer.kind, answer.status) == (REJECTED, NOBODY_LISTENS) {
                sleep(Duration::from_millis(250));
                return None;
            }
            Some((endpoint, queues, answer))
        });
        if self.meeting.kind == Kind::Refused {
            assert_eq!((answer.kind, answer.status), (REJECTED, CONSUMER));
            self.meeting.announced::<REJ_DATA>(PEER, &answer.private_data);
            return;
        }
        assert_eq!((answer.kind, answer.peer_shares_receives), (ESTABLISHED, self.meeting.kind == Kind::Shared));
        self.exchange(queues, self.meeting.announced::<REP_DATA>(PEER, &answer.private_data));
        endpoint.disconnect();
    }

    fn answer(&self, own: Ipv6Addr) {
        let listener = Endpoint::new(own, None, self.meeting.port, self.transport);
        let endpoint = listener.next_request();
        let request = endpoint.last_message();
        let remote = self.meeting.announced::<REQ_DATA>(PEER, &request.private_data);
        assert_eq!(request.peer_shares_receives, self.meeting.kind == Kind::Shared);
        if self.meeting.kind == Kind::Refused {
            return endpoint.reject(&self.greeting::<REJ_DATA>());
        }
        let queues = self.prepare(&endpoint);
        endpoint.accept(&self.greeting::<REP_DATA>());
        self.exchange(queues, remote);
        endpoint.wait_for_disconnect();
    }

    fn greeting<const N: usize>(&self) -> [u8; N] {
        let Segment { address, key, .. } = self.card.at(0, 0);
        self.meeting.greeting(OWN, (address, key))
    }

    /// Gives the endpoint a queue pair, with a receive for each of the peer's steps that takes one.
    ///
    /// It has a completion queue of its own, because a try that is rejected flushes them.
    fn prepare(&self, endpoint: &Endpoint) -> Queues {
        let cq = self.card.cq(64);
        let srq = (self.meeting.kind == Kind::Shared).then(|| self.card.srq(7));
        let qp = endpoint.create_qp(self.card.pd, qp_request(self.transport, cq, srq.unwrap_or(null_mut())));
        for step in self.meeting.steps().filter(|step| step.arrival().is_some()) {
            let room = [self.card.at(step.far, ROOM as u32)];
            match srq {
                Some(srq) => self.card.receive_shared(srq, &room),
                None => self.card.receive(qp, &room),
            }
        }
        Queues { qp, cq }
    }

    fn exchange(&self, Queues { qp, cq }: Queues, (address, key): (u64, u32)) {
        for step in self.meeting.steps() {
            let far = Segment { address: address + step.far as u64, length: 0, key };
            let with = |word: u32, request| Request { immediate: word.to_be(), ..request };
            let request = match step.operation {
                Operation::Send(None) => signalled(opcode::SEND),
                Operation::Send(Some(word)) => with(word, signalled(opcode::SEND_IMMEDIATE)),
                Operation::Write(None) => rdma(opcode::WRITE, far),
                Operation::Write(Some(word)) => with(word, rdma(opcode::WRITE_IMMEDIATE, far)),
                Operation::Read => rdma(opcode::READ, far),
                Operation::Swap(word) => {
                    atomic(opcode::COMPARE_SWAP, far, self.meeting.initial_word(PEER, step.far), word)
                }
                Operation::Add(word) => atomic(opcode::FETCH_ADD, far, word, 0),
            };
            let request = Request { id: step.near as u64, ..request };
            self.card.post(qp, &[(request, &[self.card.at(step.near, step.length as u32)])]);
        }

        let (mut steps, mut arrivals) = (self.meeting.steps(), self.meeting.steps().filter_map(Step::arrival));
        for _ in 0..steps.clone().count() + arrivals.clone().count() {
            let completion = wait_for(|| self.card.poll(cq));
            assert_eq!(completion.status, status::SUCCESS, "{completion:?} in {:?}", self.meeting);
            if completion.opcode & RECEIVED == 0 {
                assert_eq!(Some(completion.id), steps.next().map(|step| step.near as u64));
            } else {
                let [_own_qpn, _peer_qpn, flags, ..] = completion.rest;
                let immediate = (flags & HAS_IMMEDIATE != 0).then_some(u32::from_be(completion.immediate));
                assert_eq!(Some((completion.length, immediate)), arrivals.next());
            }
        }
        self.meeting.check_memory(OWN, &self.card.bytes(0, MEMORY as u32));
    }
}
