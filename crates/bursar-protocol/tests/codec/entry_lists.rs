use bursar_protocol::entry_list::{decode, encode};

use crate::hex;

fn list(groups: &[&str]) -> Vec<u8> {
    hex(&format!("00000000 {:08x} {} {}", groups.len(), "00".repeat(56), groups.concat()))
}

#[test]
fn a_stripe_is_one_group() {
    let expected = list(&[
        "0000000000000001 0000000000000007 00000002 00000003",
        "000000000000000a 000000000000000a 00000001 00000000",
    ]);
    assert_eq!(encode([1, 2, 4, 5, 7, 8, 10]), expected);
    assert_eq!(encode([]), list(&[]));
}

#[test]
fn any_ids_come_back() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let mut id = 0;
        let ids: Vec<u64> = (0..random.usize(..60))
            .map(|_| {
                id += random.choice([1, 1, 1, 2, 2, 3, 1 << 40]).unwrap();
                id - 1
            })
            .collect();
        assert_eq!(decode(&encode(ids.clone())).unwrap().collect::<Vec<_>>(), ids);
    }
}

#[test]
fn a_vast_list_costs_only_what_is_read() {
    let vast = list(&["0000000000000000 4000000000000000 00000001 00000002"]);
    assert_eq!(decode(&vast).unwrap().take(3).collect::<Vec<_>>(), [0, 2, 4]);
}

#[test]
fn impossible_groups_are_refused() {
    let single = "0000000000000005 0000000000000005 00000001 00000000";
    for groups in [
        &["0000000000000005 0000000000000001 00000001 00000002"][..],
        &["0000000000000001 0000000000000005 00000001 00000000"],
        &["0000000000000001 0000000000000005 00000003 00000002"],
        &["0000000000000001 0000000000000001 00000000 00000000"],
        &["7fffffffffffffff 7fffffffffffffff 00000002 00000000"],
        &[single, single],
    ] {
        assert!(decode(&list(groups)).is_err(), "{groups:?}");
    }
    assert!(decode(&list(&[single])[..80]).is_err());
}
