use bareib_verbs::driver::Driver;
use bareib_verbs::{Buffer, QpRef, SendRequest};

fn write_after_posting<D: Driver>(qp: QpRef<D>, mut buffer: Buffer) {
    qp.post_send([SendRequest::send(buffer)]).unwrap();
    buffer[0] = 1;
}

fn keep_a_reference<D: Driver>(qp: QpRef<D>, buffer: Buffer) -> u8 {
    let bytes = &buffer[..];
    qp.post_receive([buffer]).unwrap();
    bytes[0]
}

fn main() {}
