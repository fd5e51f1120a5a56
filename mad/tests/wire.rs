//! The formats against the specification's tables, and the machines that need no device.

mod table;

use bareib_mad::wire::*;
use bareib_mad::{Error, PathQuery};
use bareib_verbs::{Gid, Lid, Mtu};
use table::check;

#[test]
fn every_field_lies_where_the_specification_puts_it() {
    check::<SaMad>(
        "_:192 rmpp_version:8 rmpp_type:8 rmpp_response_time:5 rmpp_last:1 rmpp_first:1 rmpp_active:1 rmpp_status:8
         rmpp_segment:32 rmpp_length:32 sm_key:64 record_words:16 _:16 components:64 data:1600",
    );
    check::<PathRecord>(
        "service:64 destination_gid:128 source_gid:128 destination_lid:16 source_lid:16 raw:1 _:3 flow_label:20 hop_limit:8
         traffic_class:8 reversible:1 path_count:7 pkey:16 qos_class:12 service_level:4 mtu_selector:2 mtu:6
         rate_selector:2 rate:6 packet_life_selector:2 packet_life:6 preference:8 _:48",
    );
    check::<ClassPortInfo>(
        "base_version:8 class_version:8 capabilities:16 more_capabilities:27 response_time:5 redirect_gid:128 _:32
         redirect_lid:16 redirect_pkey:16 _:8 redirect_qpn:24 redirect_qkey:32 _:256",
    );
    check::<Notice>(
        "generic:1 kind:7 producer:24 trap:16 issuer:16 toggle:1 count:15 switch_lid:16 changed_lid:16 _:15
         other_changes:1 capabilities:32 changes:16 _:336",
    );
    check::<SwitchInfo>(
        "linear_capacity:16 random_capacity:16 multicast_capacity:16 linear_top:16 default_port:8
         default_multicast_primary:8 default_multicast_secondary:8 life_time:5 port_state_change:1
         optimized_lane_mapping:2 lids_per_port:16 enforcement_capacity:16 enforcement:4 enhanced_port_0:1 _:11
         multicast_top:16 _:352",
    );
    check::<SmInfo>("guid:64 key:64 activity:32 priority:4 state:4 _:280 signature:64");
    check::<MemberRecord>(
        "group:128 port:128 qkey:32 lid:16 mtu_selector:2 mtu:6 traffic_class:8 pkey:16 rate_selector:2 rate:6
         packet_life_selector:2 packet_life:6 service_level:4 flow_label:20 hop_limit:8 scope:4 join_state:4 proxy:1 _:23",
    );
    check::<NodeRecord>("lid:16 _:16 identity:320 description:512");
    check::<PortRecord>("lid:16 port:8 _:8 info:512");
    check::<PKeyRecord>("lid:16 block:16 port:8 _:24 keys:512");
    check::<ManagerRecord>("lid:16 _:16 info:168");
    check::<InformInfo>(
        "gid:128 first_lid:16 last_lid:16 _:16 generic:8 subscribe:8 kind:16 trap:16 qpn:24 _:3 response_time:5 _:8
         producer:24",
    );
    check::<InformRecord>("subscriber:128 number:16 _:48 info:288");
    check::<Report>("notice:512 issuer:128");
    check::<Report>("_:80 _:48 subject:128 _:384");
    check::<PortCounters>(
        "_:8 port:8 select:16 symbol_errors:16 link_recoveries:8 link_downed:8 receive_errors:16
         remote_physical_errors:16 relay_errors:16 transmit_discards:16 transmit_constraint_errors:8
         receive_constraint_errors:8 _:8 link_integrity_errors:4 buffer_overruns:4 _:16 management_dropped:16
         transmit_words:32 receive_words:32 transmit_packets:32 receive_packets:32 transmit_wait:32",
    );
    check::<PortCountersExtended>(
        "_:8 port:8 select:16 _:32 transmit_words:64 receive_words:64 transmit_packets:64 receive_packets:64
         unicast_transmit_packets:64 unicast_receive_packets:64 multicast_transmit_packets:64 multicast_receive_packets:64",
    );
}

#[test]
fn a_response_without_a_usable_path_is_an_error() {
    let query = PathQuery::to(Gid([1; 16]));
    let path = PathRecord::new().with_destination_lid(Lid(4)).with_mtu(Mtu::BYTES_1024);
    let answer = |status, path: PathRecord| {
        query.result(&Mad(SaMad(response(&query.request(Gid::default()), status).0).with_data(fill(path)).0))
    };
    assert_eq!(answer(MadStatus::OK, path), Ok(path));
    assert_eq!(answer(MadStatus::OK, path.with_mtu(Mtu(0))), Err(Error::NoPath(query.destination)));
    assert_eq!(answer(SaMad::NO_RECORDS, path), Err(Error::NoPath(query.destination)));
    assert_eq!(answer(MadStatus::BAD_VALUE, path), Err(Error::Refused(MadStatus::BAD_VALUE)));
}
