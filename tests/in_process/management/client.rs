//! A client of the subnet administrator that takes tables of any length, and reports.

use bareib_emu::{CardKind, SwitchId};
use bareib_mad::Peer;
use bareib_mad::wire::*;
use bareib_verbs::time::{Clock, Duration};
use bareib_verbs::{Guid, Wait};

use super::RETRY;
use crate::fixture::{Node, PORT, Pair, Recorder, simulate};

/// Runs `test` once, on a switch that has `more` switches behind it. No card changes what the administrator does.
pub fn with_client(more: u8, test: impl AsyncFnOnce(Wait, &Pair<'_>, &Client)) {
    simulate(async |wait, sim| {
        let cards = [(); 2].map(|()| sim.add_card(CardKind::default()));
        let (switch, cables) = sim.fabric(|fabric| {
            let root = fabric.add_switch(Guid(0x5000), 3 + more);
            for number in 1..=more {
                let leaf = fabric.add_switch(Guid(0x5000 + u64::from(number)), 1);
                fabric.add_cable(root.port(3 + number), leaf.port(1)).unwrap();
            }
            (root, [0, 1].map(|n| fabric.add_cable(cards[n].card().port(1), root.port(n as u8 + 1)).unwrap()))
        });
        let pair = Pair::cabled(wait, sim, cards, cables, Default::default()).await;
        sim.sleep(wait, Duration::from_secs(1)).await;
        test(wait, &pair, &Client::new(pair.b, switch)).await;
    });
}

pub struct Client {
    pub node: Node,
    /// The switch that it is on, of which port 3 is free.
    pub switch: SwitchId,
    /// Segments and reports.
    pub inbox: &'static Recorder<(Peer, Mad)>,
}

impl Client {
    fn new(node: Node, switch: SwitchId) -> Self {
        let inbox = Recorder::new();
        node.cm.agent().register(PORT, Class::ADMINISTRATION, inbox).unwrap();
        Self { node, switch, inbox }
    }

    fn administrator(&self) -> Peer {
        Peer::general(PORT, self.node.port().sm_lid)
    }

    pub fn send(&self, mad: &Mad) {
        self.node.cm.agent().try_send(&self.administrator(), mad).unwrap();
    }

    /// The record in the response to a request, or its status.
    pub async fn ask<const SIZE: usize>(&self, wait: Wait, request: Mad) -> Result<[u8; SIZE], MadStatus> {
        let answer = self.node.cm.agent().request(wait, &self.administrator(), &request, RETRY).await.unwrap();
        if answer.status() == MadStatus::OK { Ok(fill(SaMad(answer.0).data())) } else { Err(answer.status()) }
    }

    pub async fn segment(&self, wait: Wait) -> SaMad {
        SaMad(self.inbox.next(wait).await.1.0)
    }

    pub fn acknowledge(&self, data: &SaMad, segment: u32, window: u32) {
        let message =
            data.with_rmpp_type(RmppType::ACKNOWLEDGEMENT).with_rmpp_segment(segment).with_rmpp_length(window);
        self.send(&Mad(message.0).with_method(Method::GET_TABLE));
    }

    /// The records of a table. It takes them as Linux does, but in windows of 5 segments.
    pub async fn table<const SIZE: usize>(&self, wait: Wait, request: Mad) -> Vec<[u8; SIZE]> {
        self.send(&request.with_method(Method::GET_TABLE));
        let (mut bytes, mut next, mut window, mut promised) = (Vec::new(), 1, 1, 0);
        loop {
            let data = self.segment(wait).await;
            assert_eq!((data.rmpp_type(), Mad(data.0).status()), (RmppType::DATA, MadStatus::OK));
            assert!(data.rmpp_segment() <= window && data.rmpp_first() == (data.rmpp_segment() == 1));
            if data.rmpp_segment() != next {
                self.acknowledge(&data, next - 1, window);
                continue;
            }
            promised += if next == 1 { data.rmpp_length() as usize } else { 0 };
            bytes.extend(&data.data()[..if data.rmpp_last() { data.rmpp_length() as usize - 20 } else { 200 }]);
            if next == window || data.rmpp_last() {
                window += 5;
                self.acknowledge(&data, next, window);
            }
            if data.rmpp_last() {
                assert_eq!(promised, bytes.len() + 20 * next as usize);
                assert!(bytes.is_empty() || usize::from(data.record_words()) == SIZE.div_ceil(8));
                return bytes.chunks(SIZE.next_multiple_of(8)).map(fill).collect();
            }
            next += 1;
        }
    }

    /// Confirms the reports that have come, and gives them.
    pub fn reports(&self) -> Vec<Report> {
        let confirm = |(_, mad): (Peer, Mad)| {
            assert_eq!((mad.method(), SaAttribute(mad.attribute())), (Method::REPORT, SaAttribute::NOTICE));
            self.send(&response(&mad, MadStatus::OK));
            Report(fill(SaMad(mad.0).data()))
        };
        self.inbox.take().into_iter().map(confirm).collect()
    }
}

/// A `Get`, which [`Client::table`] makes a `GetTable`.
pub fn query(attribute: SaAttribute, components: u64, record: impl AsRef<[u8]>) -> Mad {
    SaMad::request(Method::GET, attribute, components, record.as_ref())
}
