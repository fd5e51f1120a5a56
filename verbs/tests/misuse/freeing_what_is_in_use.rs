use bareib_verbs::driver::Driver;
use bareib_verbs::{Access, Cq, Pd, QpConfig, QpKind, QpRef, QpSizes, Region, SendRequest, Wait};

async fn queue_under_a_pair<D: Driver>(wait: Wait, pd: Pd<D>, cq: Cq<D>) {
    let _qp = pd.create_qp(wait, QpConfig::new(QpKind::Rc, QpSizes::new(1, 1), &cq)).await;
    cq.destroy(wait).await.unwrap();
}

async fn domain_under_a_region<D: Driver>(wait: Wait, pd: Pd<D>) {
    let _region = pd.create_region(wait, 1, Access::empty()).await;
    drop(pd);
}

async fn region_under_a_request<D: Driver>(wait: Wait, qp: QpRef<D>, region: Region<'_, D>) {
    let span = region.span(..).unwrap();
    region.destroy(wait).await.unwrap();
    qp.post_send([SendRequest::send(&span)]).unwrap();
}

fn main() {}
