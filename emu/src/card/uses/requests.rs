//! Work requests: for each transport their opcodes, their fields, and the orders of their segments.

use bareib_hca_layout::{AtomicSegment, DatagramSegment, RemoteSegment, Service};
use bareib_mlx4_layout::{ControlSegment, InvalidateSegment, RegisterSegment};
use bareib_mthca_layout::{Link, NextSegment, TavorDatagramSegment};
use bareib_verbs::layout::Layout;

use crate::card::Summary;
use crate::card::wqe::Reader;
use crate::fields::given;
use crate::transport::{Operation, Piece, ReceiveRequest};
use crate::usage::{Usage, UseKind, outline};

/// Goes through a send WQE that the model has decoded.
struct Walk<'a> {
    usage: &'a mut Usage,
    service: Service,
    reader: Reader<'a>,
    form: Vec<&'static str>,
}

impl<'a> Walk<'a> {
    fn new(usage: &'a mut Usage, service: Service, wqe: &'a [u8]) -> Self {
        Self { usage, service, reader: Reader::new(wqe), form: Vec::new() }
    }

    fn take<L: Layout>(&mut self) {
        self.usage.segment(self.service, &self.reader.take::<L>().unwrap_or_default());
        self.form.push(L::NAME);
    }

    /// Goes on after the first segment. `D` is the segment that addresses a datagram.
    fn finish<D: Layout>(mut self, operation: Operation, data: &[Piece]) {
        match operation {
            Operation::Write(..) | Operation::Read(_) => self.take::<RemoteSegment>(),
            Operation::Atomic(..) => {
                self.take::<RemoteSegment>();
                self.take::<AtomicSegment>();
            }
            Operation::Datagram { .. } => self.take::<D>(),
            Operation::Register(_) => self.take::<RegisterSegment>(),
            Operation::Invalidate(_) => self.take::<InvalidateSegment>(),
            Operation::Invalid => self.form.push("a request that the card refuses"),
            Operation::Nop | Operation::Send(_) | Operation::Raw { .. } => {}
        }
        // Linux gives every management datagram two data segments, so one alone is no form of its own there.
        let is_raw = self.service == Service::MLX;
        self.form.extend(runs(data).map(|run| if is_raw && run == "data in pieces" { "data" } else { run }));
        self.usage.add(UseKind::Request, format_args!("{:?} send: {}", self.service, self.form.join(", ")));
    }
}

/// Each run of pieces of one kind.
fn runs(data: &[Piece]) -> impl Iterator<Item = &'static str> {
    let is_inline = |piece: &Piece| matches!(piece, Piece::Inline(_));
    data.chunk_by(move |one, next| is_inline(one) == is_inline(next)).map(|run| match run {
        [Piece::Inline(_)] => "inline data",
        [Piece::Inline(_), ..] => "inline data in pieces",
        [_] => "data",
        _ => "data in pieces",
    })
}

impl Usage {
    /// Records the fields of a part of a send WQE. The link to the next WQE counts as part of that one.
    pub(crate) fn segment<L: Layout>(&mut self, service: Service, segment: &L) {
        if !self.is_new((service, outline(segment))) {
            return;
        }
        let fields = given(segment);
        let own = fields.iter().filter(|field| !field.name.starts_with("link."));
        self.add_fields(UseKind::Request, format_args!("{service:?} send: {}.", L::NAME), own);
    }

    pub(crate) fn connectx_send(&mut self, service: Service, wqe: &[u8], operation: Operation, data: &[Piece]) {
        let mut walk = Walk::new(self, service, wqe);
        walk.take::<ControlSegment>();
        walk.finish::<DatagramSegment>(operation, data);
    }

    pub(crate) fn infinihost_send(
        &mut self,
        service: Service,
        link: Link,
        wqe: &[u8],
        operation: Operation,
        data: &[Piece],
        tavor_mode: bool,
    ) {
        self.segment(service, &link);
        let mut walk = Walk::new(self, service, wqe);
        walk.take::<NextSegment>();
        match tavor_mode {
            true => walk.finish::<TavorDatagramSegment>(operation, data),
            false => walk.finish::<DatagramSegment>(operation, data),
        }
    }

    pub(crate) fn receive(&mut self, qp: &Summary, request: &ReceiveRequest) {
        let (queue, data) = (if qp.srq.is_some() { "shared receive" } else { "receive" }, runs(&request.data).next());
        self.add(UseKind::Request, format_args!("{:?} {queue}: {}", qp.service, data.unwrap_or("no data")));
    }
}
