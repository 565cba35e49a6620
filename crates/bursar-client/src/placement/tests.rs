//! Properties of the built-in policies, over seeded random clusters.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::{BookieId, Quorum};

const SEEDS: u64 = 400;
static NO_CUSTOM: BTreeMap<String, Vec<u8>> = BTreeMap::new();

fn bookies(locations: impl IntoIterator<Item: AsRef<str>>) -> Vec<Bookie> {
    let bookie = |(n, at): (usize, _)| {
        Bookie::new(format!("b{n}").parse().unwrap(), AsRef::<str>::as_ref(&at).into())
    };
    locations.into_iter().enumerate().map(bookie).collect()
}

/// `per_rack` bookies in each of `racks` racks of each of `tops` regions or zones.
fn grid(tops: usize, racks: usize, per_rack: usize) -> Vec<Bookie> {
    bookies((0..tops * racks * per_rack).map(|n| format!("/t{}/r{}", n % tops, n / tops % racks)))
}

/// A small, lopsided cluster, and a quorum that it has enough bookies for.
fn random_cluster(seed: u64) -> (Vec<Bookie>, Quorum) {
    let mut rng = Rng::with_seed(seed);
    let (count, tops, racks) = (rng.usize(2..=7), rng.usize(1..=3), rng.usize(1..=3));
    let all = bookies((0..count).map(|_| match rng.usize(..10) {
        0 => String::new(),
        _ => format!("/t{}/r{}", rng.usize(..tops), rng.usize(..racks)),
    }));
    let ensemble = rng.usize(1..=count.min(5));
    let write = if rng.bool() { ensemble } else { rng.usize(1..=ensemble) };
    (all, Quorum { ensemble, write, ack: rng.usize(write.div_ceil(2)..=write) })
}

fn request(quorum: Quorum, candidates: &[Bookie]) -> Request<'_> {
    Request { quorum, custom: &NO_CUSTOM, candidates }
}

fn find(all: &[Bookie], id: &BookieId) -> Bookie {
    all.iter().find(|bookie| bookie.id == *id).unwrap().clone()
}

fn choose(policy: &dyn Policy, quorum: Quorum, all: &[Bookie], seed: u64) -> Option<Vec<Bookie>> {
    let ids = policy.ensemble(&request(quorum, all), &mut Random::new(seed)).ok()?;
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (quorum.ensemble, quorum.ensemble));
    Some(ids.iter().map(|id| find(all, id)).collect())
}

fn with(ensemble: &[Bookie], place: usize, spare: &Bookie) -> Vec<Bookie> {
    let mut after = ensemble.to_vec();
    after[place] = spare.clone();
    after
}

/// For each write set, how many members each rack or region has, rising.
fn shares(quorum: Quorum, ensemble: &[Bookie], level: location::Level) -> Vec<Vec<usize>> {
    let of_set = |first| {
        let mut counts = BTreeMap::<_, usize>::new();
        for bookie in ensemble.iter().cycle().skip(first).take(quorum.write) {
            *counts.entry(level(&bookie.location)).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_values().collect();
        counts.sort_unstable();
        counts
    };
    (0..ensemble.len()).map(of_set).collect()
}

fn least_span(quorum: Quorum, ensemble: &[Bookie], level: location::Level) -> usize {
    shares(quorum, ensemble, level).iter().map(Vec::len).min().unwrap()
}

/// Tries every ensemble that starts with `start`.
fn any_ensemble(
    all: &[Bookie],
    size: usize,
    start: &[Bookie],
    test: &dyn Fn(&[Bookie]) -> bool,
) -> bool {
    if start.len() == size {
        return test(start);
    }
    let mut unused = all.iter().filter(|bookie| !start.contains(bookie));
    unused.any(|next| any_ensemble(all, size, &[start, std::slice::from_ref(next)].concat(), test))
}

fn quorum(ensemble: usize, write: usize, ack: usize) -> Quorum {
    Quorum::new(ensemble, write, ack).unwrap()
}

#[test]
fn write_sets_span_the_minimum_of_racks_whenever_any_ensemble_would() {
    let mut refusals = 0;
    for seed in 0..SEEDS {
        let ((all, quorum), min) = (random_cluster(seed), 2 + seed as usize % 2);
        let spans = |e: &[Bookie]| least_span(quorum, e, Location::path) >= min.min(quorum.write);
        let policy = RackAware::default().min_racks(min);
        let chosen = choose(&policy, quorum, &all, seed).expect("it makes do");
        assert_eq!(spans(&chosen), any_ensemble(&all, quorum.ensemble, &[], &spans), "{seed}");
        let adherence = policy.adherence(&request(quorum, &[]), &chosen);
        assert_eq!(adherence == Adherence::Strict, spans(&chosen), "{seed}");

        let is_good = |e: &[Bookie]| spans(e) && e.iter().all(|one| one.location.is_known());
        match choose(&policy.enforced(), quorum, &all, seed) {
            Some(chosen) => assert!(is_good(&chosen), "{seed}"),
            None => {
                assert!(!any_ensemble(&all, quorum.ensemble, &[], &is_good), "{seed}");
                refusals += 1;
            }
        }
    }
    assert!((SEEDS / 10..SEEDS / 2).contains(&refusals), "{refusals}");
}

#[test]
fn an_ensemble_uses_as_many_racks_as_it_can_starting_with_the_near_one() {
    for seed in 0..SEEDS {
        let (quorum, policy) = (quorum(4, 4, 2), RackAware::default().near("/t0/r3"));
        let chosen = choose(&policy, quorum, &grid(1, 5, 3), seed).unwrap();
        assert_eq!(least_span(quorum, &chosen, Location::path), 4);
        assert_eq!(chosen[0].location, "/t0/r3".into());
    }
}

#[test]
fn regions_share_the_ensemble_and_each_write_set_evenly_and_spread_over_racks() {
    for (regions, ensemble, write) in
        [(2, 4, 2), (2, 4, 4), (2, 6, 4), (3, 3, 2), (3, 6, 3), (3, 5, 5)]
    {
        for seed in 0..SEEDS / 10 {
            let (quorum, whole) = (quorum(ensemble, write, 1), quorum(ensemble, ensemble, 1));
            let chosen =
                choose(&RegionAware::default(), quorum, &grid(regions, 3, 2), seed).unwrap();
            for part in [quorum, whole] {
                for set in shares(part, &chosen, Location::top) {
                    assert_eq!(set.len(), regions.min(part.write), "{chosen:?}");
                    assert!(set[set.len() - 1] - set[0] <= 1, "{chosen:?}");
                }
            }
            assert_eq!(least_span(whole, &chosen, Location::path), ensemble);
        }
    }
}

#[test]
fn no_ack_quorum_of_a_durable_ledger_fits_in_one_region() {
    let mut placed = 0;
    for seed in 0..SEEDS {
        let (all, quorum) = random_cluster(seed);
        let is_durable = |e: &[Bookie]| {
            e.iter().all(|one| one.location.is_known())
                && shares(quorum, e, Location::top).concat().iter().all(|&n| n < quorum.ack)
        };
        let is_allowed = quorum.ack > quorum.write - quorum.write / 2;
        match choose(&RegionAware::default().durable_in(2), quorum, &all, seed) {
            Some(chosen) => {
                assert!(is_allowed && is_durable(&chosen), "{seed}");
                placed += 1;
            }
            None => assert!(!is_allowed || !any_ensemble(&all, quorum.ensemble, &[], &is_durable)),
        }
    }
    assert!(placed > SEEDS / 20, "{placed}");
}

#[test]
fn only_a_lenient_replacement_gives_up_durability() {
    let all = bookies(["/a/1", "/b/1", "/a/2"]);
    let (request, policy) =
        (request(quorum(2, 2, 2), &all[2..]), RegionAware::default().durable_in(2));
    let replace =
        |policy: &RegionAware| policy.replacement(&request, &all[..2], 1, &mut Random::new(0));
    assert!(matches!(replace(&policy), Err(Error::Placement { .. })));
    assert_eq!(replace(&policy.lenient_replacement()), Ok(all[2].id.clone()));
}

#[test]
fn zone_adherence_counts_zones_and_upgrade_domains() {
    for (locations, expected) in [
        (&["/a/1", "/b/1", "/c/1"][..], Adherence::Strict),
        (&["/a/1", "/b/1", "/a/2"], Adherence::Soft),
        (&["/a/1", "/b/1", "/a/1"], Adherence::Broken),
        (&["/a/1", "/a/2", "/a/3"], Adherence::Broken),
        (&["/a/1", "/b/1", "/c"], Adherence::Broken),
        (&["/a/1", "/b/1", "/c/1", "/d/1"], Adherence::Broken),
        (&["/a/1", "/b/1", "/c/1", "/b/2", "/a/2", "/c/2"], Adherence::Soft),
    ] {
        let request = request(quorum(locations.len(), 3, 2), &[]);
        let adherence = ZoneAware::default().adherence(&request, &bookies(locations));
        assert_eq!(adherence, expected, "{locations:?}");
    }
}

#[test]
fn zone_placement_adheres_as_well_as_any_ensemble_could() {
    let (policy, mut seen) = (ZoneAware::default(), BTreeSet::new());
    for seed in 0..SEEDS {
        let ((all, odd_quorum), write) = (random_cluster(seed), 3 + seed as usize % 2);
        assert!(choose(&policy.clone().lenient(), odd_quorum, &all, seed).is_some());
        let quorum = quorum(write, write, 2);
        let judge = |e: &[Bookie]| policy.adherence(&request(quorum, &[]), e);
        let chosen = choose(&policy, quorum, &all, seed).map(|chosen| judge(&chosen));
        assert_ne!(chosen, Some(Adherence::Broken), "{seed}");
        let got = chosen.unwrap_or(Adherence::Broken);
        assert!(!any_ensemble(&all, write, &[], &|e| judge(e) > got), "{seed}");
        seen.insert(got);
    }
    assert_eq!(seen.len(), 3);
}

#[test]
fn a_replacement_keeps_the_spread_whenever_any_spare_would() {
    let policies: [(&dyn Policy, location::Level); _] = [
        (&RackAware::default(), Location::path),
        (&RackAware::default().min_racks(3).enforced(), Location::path),
        (&RegionAware::default().durable_in(2), Location::top),
        (&ZoneAware::default(), Location::top),
    ];
    for (policy, level) in policies {
        let mut replaced = 0;
        for seed in 0..SEEDS * 5 {
            let (mut spares, quorum) = random_cluster(seed);
            let Some(before) = choose(policy, quorum, &spares, seed) else { continue };
            spares.retain(|bookie| !before.contains(bookie));
            let (request, place) = (request(quorum, &spares), seed as usize % before.len());
            let judge = |e: &[Bookie]| policy.adherence(&request, e);
            if !spares.iter().any(|spare| judge(&with(&before, place, spare)) >= judge(&before)) {
                continue;
            }
            let id = policy.replacement(&request, &before, place, &mut Random::new(seed)).unwrap();
            let after = with(&before, place, &find(&spares, &id));
            assert!(judge(&after) >= judge(&before), "{policy:?}, {seed}");
            if spares.iter().any(|spare| spare.location == before[place].location) {
                let spread = |e: &[Bookie]| shares(quorum, e, level).concat().len();
                assert!(spread(&after) >= spread(&before), "{policy:?}, {seed}");
            }
            replaced += 1;
        }
        assert!(replaced > 20, "{policy:?}: {replaced}");
    }
}

#[test]
fn shares_follow_the_weights_within_what_the_spread_allows() {
    const DRAWS: u64 = 3000;
    let policies: [&dyn Policy; _] =
        [&RackAware::default(), &RegionAware::default(), &ZoneAware::default()];
    // One bookie from each of three places, and then one from anywhere.
    let cases = policies.map(|policy| (policy, 3, grid(3, 1, 3)));
    for (policy, size, mut all) in cases.into_iter().chain([(policies[0], 1, grid(1, 9, 1))]) {
        for (n, bookie) in all.iter_mut().enumerate() {
            bookie.weight = [1.0, 3.0, 6.0][n / 3];
        }
        let mut counts = BTreeMap::<_, f64>::new();
        for seed in 0..DRAWS {
            for bookie in choose(policy, quorum(size, size, 1), &all, seed).unwrap() {
                *counts.entry(bookie.id).or_default() += 1.0;
            }
        }
        for Bookie { id, weight, .. } in all {
            let expected = DRAWS as f64 * size as f64 * weight / 30.0;
            assert!(
                (counts[&id] - expected).abs() < 4.0 * expected.sqrt(),
                "{policy:?}: {counts:?}"
            );
        }
    }
}

#[test]
fn weights_are_capped_by_the_median_and_never_zero() {
    let free = [Some(0), Some(50), Some(100), Some(u64::MAX), None];
    assert_eq!(DiskWeights::default().weigh(&free), [0.5, 0.5, 1.0, 3.0, 1.0]);
    assert_eq!(DiskWeights::default().weigh(&[Some(0), None]), [1.0, 1.0]);
}

#[test]
fn a_bookie_to_avoid_is_taken_only_for_the_minimum() {
    let mut all = bookies(["/a", "/a", "/a", "/b", "/c"]);
    (all[3].avoid, all[4].avoid) = (true, true);
    for seed in 0..SEEDS {
        let chosen = choose(&RackAware::default().enforced(), quorum(3, 3, 2), &all, seed).unwrap();
        assert_eq!(chosen.iter().filter(|bookie| bookie.avoid).count(), 1);
    }
}

#[test]
fn a_thousand_bookies_are_placed_also_when_the_goal_is_out_of_reach() {
    let policies: [&dyn Policy; _] =
        [&RackAware::default(), &RegionAware::default(), &ZoneAware::default().lenient()];
    for all in [grid(2, 1, 500), grid(2, 500, 1), grid(10, 10, 10)] {
        for policy in policies {
            // Two racks or regions cannot alternate round an odd ring.
            assert!(choose(policy, quorum(21, 2, 2), &all, 0).is_some());
            let (quorum, chosen) = (quorum(6, 3, 2), choose(policy, quorum(6, 3, 2), &all, 0));
            assert!(least_span(quorum, &chosen.unwrap(), Location::path) >= 2);
        }
    }
}

#[test]
fn acks_count_each_known_rack_once() {
    let rule = Placement::default().acks_span_racks(2).acks.unwrap();
    let spread = rule.on(quorum(4, 4, 2), &bookies(["/a", "/a", "", "/b"]));
    assert!(!spread.is_met_by([0, 1, 2].into_iter()));
    assert!(spread.is_met_by([1, 3].into_iter()));
}

/// A new ensemble, as the client chooses it.
fn place(placement: &Placement, quorum: Quorum, all: &[Bookie], seed: u64) -> Vec<Bookie> {
    let choice = choice::Choice {
        placement,
        quorum,
        custom: &NO_CUSTOM,
        isolation: None,
        members: Vec::new(),
        candidates: all.to_vec(),
        random: Random::new(seed),
    };
    choice.ensemble().unwrap().iter().map(|id| find(all, id)).collect()
}

#[test]
fn a_bookie_to_avoid_is_taken_if_the_spread_needs_it_and_only_then() {
    let cases = [
        (Placement::default(), ["/a", "/a", "/a", "/b"]),
        (Placement::new(RegionAware::default()), ["/a/1", "/a/2", "/a/3", "/b/1"]),
        (Placement::new(ZoneAware::default().lenient()), ["/a/1", "/a/2", "/a/3", "/b/1"]),
    ];
    for ((placement, lopsided), size) in cases.iter().flat_map(|case| [(case, 2), (case, 3)]) {
        for (locations, expected) in
            [(*lopsided, 1), (["/a/1"; 4], 0), (["/a/1", "/b/1", "/c/1", "/d/1"], 0)]
        {
            let mut all = bookies(locations);
            all[3].avoid = true;
            for seed in 0..SEEDS / 10 {
                let chosen = place(placement, quorum(size, size, 2), &all, seed);
                let avoided = chosen.iter().filter(|bookie| bookie.avoid).count();
                assert_eq!(avoided, expected, "{placement:?}: {chosen:?}");
            }
        }
    }
}

#[test]
fn a_bookie_of_unknown_location_does_not_fail_a_ledger_whose_acks_must_span_racks() {
    let (placement, all) = (Placement::default().acks_span_racks(2), bookies(["/a", "", "/b"]));
    for seed in 0..SEEDS {
        assert!(!place(&placement, quorum(2, 2, 2), &all, seed).contains(&all[1]));
    }
}
