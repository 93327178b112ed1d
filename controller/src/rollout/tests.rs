use RolloutState::{Aborted, Done, Running, Stopped, Waiting};

use super::Action::{Reboot, Send};
use super::*;

struct Fleet {
    rollout: Rollout,
    sights: Vec<Sight>,
    uptime: Duration,
}

impl Fleet {
    fn new(size: usize) -> Self {
        let host = |n: usize| Host { name: format!("h{n}"), ..Host::default() };
        let (hosts, uptime) = ((0..size).map(host).collect(), Duration::from_secs(1000));
        let rollout = Rollout { state: Running, max_parallel: 2, hosts, ..Rollout::default() };
        Self {
            rollout,
            sights: vec![Sight { machine: Some("id".into()), ..Sight::default() }; size],
            uptime,
        }
    }

    #[track_caller]
    fn expect(&mut self, actions: &[Action], state: RolloutState) {
        // Every step starts from what was stored.
        self.rollout =
            serde_json::from_value(serde_json::to_value(&self.rollout).unwrap()).unwrap();
        assert_eq!(self.rollout.step(&self.sights, self.uptime), actions);
        assert_eq!(self.rollout.state, state);
    }

    fn answer(&mut self, host: usize, verdict: Verdict) -> &mut Self {
        self.sights[host].outcome = Some((verdict, "why".into()));
        self
    }
}

#[test]
fn a_canary_goes_first_and_each_batch_waits_for_the_one_before() {
    let mut fleet = Fleet::new(4);
    fleet.expect(&[Send(0)], Running);
    fleet.answer(0, Verdict::Unverified).expect(&[], Running);
    fleet.answer(0, Verdict::Applied).expect(&[Send(1), Send(2)], Running);
    fleet.answer(2, Verdict::Applied).expect(&[], Running);
    fleet.answer(1, Verdict::Applied).expect(&[Send(3)], Running);
    fleet.answer(3, Verdict::Applied).expect(&[], Done);
}

#[test]
fn a_host_on_which_nothing_changes_is_no_canary() {
    let mut fleet = Fleet::new(4);
    fleet.sights[0].up_to_date = true;
    fleet.expect(&[Send(1)], Running);
    fleet.answer(1, Verdict::Unchanged).expect(&[Send(2)], Running);
    let canaries: Vec<_> = fleet.rollout.hosts.iter().map(|host| host.canary).collect();
    assert_eq!(canaries, [false, false, true, false]);
}

#[test]
fn any_failure_stops_it_and_the_rest_of_the_batch_is_still_followed() {
    for verdict in [Verdict::RolledBack, Verdict::Refused, Verdict::UndoFailed] {
        let mut fleet = Fleet::new(4);
        fleet.expect(&[Send(0)], Running);
        fleet.answer(0, Verdict::Applied).expect(&[Send(1), Send(2)], Running);
        fleet.answer(1, verdict).expect(&[], Stopped);
        assert!(fleet.rollout.is_live());
        fleet.answer(2, Verdict::Applied).expect(&[], Stopped);
        assert!(!fleet.rollout.is_live() && fleet.rollout.reason.unwrap().starts_with("h1 "));
    }
}

#[test]
fn a_host_that_never_answers_stops_it() {
    let mut fleet = Fleet::new(2);
    fleet.expect(&[Send(0)], Running);
    fleet.sights[0].absence = Some(Absence::Offline);
    fleet.uptime += Duration::from_secs(179);
    fleet.expect(&[], Running);
    fleet.uptime += Duration::from_secs(2);
    fleet.expect(&[], Stopped);
}

#[test]
fn an_absent_host_catches_up_unless_the_rollout_was_ended() {
    for absence in [Absence::Offline, Absence::Overridden, Absence::Unapproved] {
        for abort in [false, true] {
            let mut fleet = Fleet::new(2);
            fleet.sights[0].absence = Some(absence);
            fleet.expect(&[Send(1)], Running);
            fleet.answer(1, Verdict::Applied).expect(&[], Waiting);
            fleet.sights[0].absence = None;
            if abort {
                fleet.rollout.abort("admin");
                fleet.expect(&[], Aborted);
            } else {
                fleet.expect(&[Send(0)], Running);
            }
        }
    }
}

#[test]
fn hosts_get_time_to_redial_a_restarted_controller() {
    let mut fleet = Fleet::new(1);
    fleet.sights[0].absence = Some(Absence::Offline);
    fleet.uptime = Duration::ZERO;
    fleet.expect(&[], Running);
    fleet.uptime = REDIAL_PATIENCE;
    fleet.expect(&[], Waiting);
}

#[test]
fn an_approval_takes_the_patches_only_after_the_canary_and_can_stop_the_rollout() {
    let mut fleet = Fleet::new(2);
    fleet.sights[1] = Sight { absence: Some(Absence::Unapproved), ..Sight::default() };
    fleet.expect(&[Send(0)], Running);
    assert!(!fleet.rollout.applies_with_approval("h1"));
    fleet.answer(0, Verdict::Applied).expect(&[], Waiting);
    assert!(
        fleet.rollout.applies_with_approval("h1") && !fleet.rollout.applies_with_approval("h0")
    );
    fleet.sights[1] =
        Sight { machine: Some("new".into()), approved_with: Some(1), ..Sight::default() };
    fleet.expect(&[], Running);
    fleet.answer(1, Verdict::RolledBack).expect(&[], Stopped);
}

#[test]
fn each_reboot_is_confirmed_before_anything_else_happens() {
    for (verdict, next, state) in
        [(Verdict::Applied, &[Send(1)][..], Running), (Verdict::RolledBack, &[], Stopped)]
    {
        let mut fleet = Fleet::new(2);
        fleet.rollout.reboot = true;
        fleet.expect(&[Send(0)], Running);
        (fleet.sights[0].reboot_required, fleet.sights[0].staged) = (true, Some(2));
        fleet.answer(0, Verdict::Applied).expect(&[Reboot(0)], Running);
        fleet.sights[0] = Sight { absence: Some(Absence::Offline), ..Sight::default() };
        fleet.expect(&[], Running);
        fleet.sights[0] = Sight { boot_id: "new".into(), ..Sight::default() };
        fleet.expect(&[], Running);
        fleet.answer(0, verdict).expect(next, state);
    }
}

#[test]
fn every_cohort_has_its_canary_before_the_first_batch() {
    for (verdict, next, state) in
        [(Verdict::Applied, &[Send(1), Send(3)][..], Running), (Verdict::RolledBack, &[], Stopped)]
    {
        let mut fleet = Fleet::new(5);
        fleet.rollout.hosts[2..].iter_mut().for_each(|host| host.cohort = 1);
        fleet.expect(&[Send(0)], Running);
        fleet.answer(0, Verdict::Applied).expect(&[Send(2)], Running);
        fleet.answer(2, verdict).expect(next, state);
    }
}

#[test]
fn a_canary_that_is_yet_to_reboot_lets_no_batch_go() {
    let mut fleet = Fleet::new(3);
    fleet.rollout.reboot = true;
    fleet.expect(&[Send(0)], Running);
    (fleet.sights[0].reboot_required, fleet.sights[0].busy) = (true, true);
    fleet.answer(0, Verdict::Applied).expect(&[], Running);
    fleet.sights[0].absence = Some(Absence::Offline);
    fleet.expect(&[Send(1)], Running);
}

#[test]
fn a_later_rollout_takes_over_a_host_however_it_spells_the_name() {
    let (mut earlier, mut later) = (Fleet::new(2).rollout, Fleet::new(1).rollout);
    later.hosts[0].name = "H0".into();
    earlier.yield_to(&later);
    assert_eq!([0, 1].map(|index| earlier.hosts[index].stage.is_waiting()), [false, true]);
}
