//! Device management, read at the offsets where srptools reads it.

use bareib_mad::wire::{Class, MadStatus, Method, request};
use bareib_mad::{Peer, Retry};
use bareib_verbs::PortCapabilities;
use bareib_verbs::time::Duration;

use super::{Options, with_target};
use crate::fixture::PORT;

#[test]
fn a_port_advertises_one_controller_with_one_service_until_the_target_stops() {
    with_target(Options::default, async |wait, pair, appliance| {
        let ask = async |method, attribute, modifier| {
            let mad = request(Class::DEVICE, 1, method, attribute).with_modifier(modifier);
            let (to, retry) =
                (Peer::general(PORT, pair.b.port().lid), Retry { interval: Duration::from_secs(1), tries: 1 });
            let answer = pair.a.cm.agent().request(wait, &to, &mad, retry).await.unwrap();
            if answer.status() == MadStatus::OK { Ok(answer.0[64..].to_vec()) } else { Err(answer.status()) }
        };
        let advertised = async || {
            pair.b
                .device
                .query_port(wait, PORT)
                .await
                .unwrap()
                .capabilities
                .contains(PortCapabilities::DEVICE_MANAGEMENT)
        };
        let guid = pair.b.device.guid().0;
        assert!(advertised().await);
        assert_eq!(ask(Method::GET, 1, 0).await.unwrap()[..2], [1, 1]);
        assert_eq!(ask(Method::GET, 0x10, 0).await.unwrap()[2..5], [1, 0, 0x1f]);
        let profile = ask(Method::GET, 0x11, 1).await.unwrap();
        assert_eq!(
            (&profile[..8], &profile[28..30], profile[54], &profile[64..71]),
            (&guid.to_be_bytes()[..], &[1, 0][..], 1, &b"bareib\0"[..])
        );
        let entry = ask(Method::GET, 0x12, 1 << 16).await.unwrap();
        assert_eq!(
            (&entry[..25], &entry[40..48]),
            (format!("SRP.T10:{guid:016X}\0").as_bytes(), &guid.to_be_bytes()[..])
        );
        for (method, attribute, modifier, status) in [
            (Method::GET, 0x11, 2, MadStatus(0x100)),
            (Method::GET, 0x12, 0, MadStatus(0x100)),
            (Method::GET, 0x12, 0x1_0101, MadStatus::BAD_VALUE),
            (Method::GET, 0x20, 0, MadStatus::BAD_ATTRIBUTE),
            (Method::SET, 0x10, 0, MadStatus::BAD_ATTRIBUTE),
        ] {
            assert_eq!(ask(method, attribute, modifier).await, Err(status));
        }
        appliance.target.stop(wait).await.unwrap();
        assert!(!advertised().await && ask(Method::GET, 0x10, 0).await.is_err());
    });
}
