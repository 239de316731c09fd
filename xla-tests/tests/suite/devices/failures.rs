//! A run on several devices ends, however one of them does.

use xla_hlo::parse;
use xla_service::{CancelToken, Error, ErrorKind, ExecuteOptions};

use super::*;

/// Only the first replica takes `first`, and then all are meant to meet.
fn diverging(first: &str, others: &str) -> Module {
    parse(&format!(
        "HloModule m, replica_count=3\n{ADD}
        first {{ x = f32[2] parameter(0)\n{first} }}
        others {{ x = f32[2] parameter(0)\n{others} }}
        ENTRY main {{
          x = f32[2] parameter(0)
          id = u32[] replica-id()
          zero = u32[] constant(0)
          is_first = pred[] compare(id, zero), direction=EQ
          ROOT y = f32[2] conditional(is_first, x, x), true_computation=first, false_computation=others
        }}"
    ))
    .unwrap()
}

const SUM: &str = "ROOT y = f32[2] all-reduce(x), to_apply=add";

fn ones(_: usize) -> Literal {
    Literal::vector(&[1.0f32; 2])
}

#[test]
fn the_error_of_one_device_is_that_of_the_run_and_spoils_no_other() {
    let call = r#"ROOT y = f32[2] custom-call(x), custom_call_target="fails""#;
    for cluster in both(3) {
        let calls = cluster.client().device().unwrap().custom_calls();
        calls.register("fails", |_| Err(Error::new(ErrorKind::NotFound, "no such luck"))).unwrap();
        for module in [diverging(call, SUM), diverging(SUM, call)] {
            let error = run_each(&cluster, &module, ones).unwrap_err();
            assert_eq!(
                (error.kind(), error.message()),
                (ErrorKind::NotFound, "custom call `fails`: no such luck")
            );
        }
        assert_eq!(
            run_each(&cluster, &diverging(SUM, SUM), ones).unwrap()[2],
            Literal::vector(&[3.0f32; 2])
        );
    }
}

#[test]
fn collectives_that_do_not_match_are_an_error_and_no_hang() {
    let larger =
        "b = f32[2,2] broadcast(x), dimensions={0}  s = f32[2,2] all-reduce(b), to_apply=add
        c = f32[2,1] slice(s), slice={[0:2], [0:1]}  ROOT y = f32[2] reshape(c)";
    for cluster in both(3) {
        for (first, others, cause) in [
            ("", SUM, "do not reach"),
            (SUM, "", "do not reach"),
            (larger, SUM, "different collectives"),
        ] {
            let error = run_each(&cluster, &diverging(first, others), ones).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}

#[test]
fn cancelling_ends_a_loop_and_those_who_wait_for_it() {
    let endless = "ROOT y = f32[2] while(x), condition={ p = f32[2] parameter(0)  ROOT t = pred[] constant(true) },
        body={ p = f32[2] parameter(0)  ROOT n = f32[2] negate(p) }";
    for cluster in both(3) {
        let (program, token) =
            (cluster.compile(&diverging(endless, SUM)).unwrap(), CancelToken::new());
        let x = cluster.distribute(&program, 0, &ones(0)).unwrap();
        let options = ExecuteOptions::default().with_cancel(token.clone());
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(30));
                token.cancel();
            });
            cluster.execute_with(&program, [(&x).into()], &options)
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn mistakes_are_named() {
    let (cluster, module) = (cpu(3), diverging(SUM, SUM));
    let message = |error: Error| error.message().to_owned();
    assert_eq!(
        message(cpu(2).compile(&module).unwrap_err()),
        "`m` is written for 3 devices, but the number here is 2"
    );
    assert!(
        message(cluster.client().run(&module, &[ones(0)]).unwrap_err())
            .contains("a cluster must run it")
    );
    let sharded = |spec| {
        parse(&format!("HloModule m, num_partitions=3\nENTRY e {{ x = f32[3,3] parameter(0), sharding={spec} }}")).unwrap()
    };
    let [rows, columns] = ["{devices=[3,1]<=[3]}", "{devices=[1,3]<=[3]}"]
        .map(|spec| cluster.compile(&sharded(spec)).unwrap());
    let x = cluster.distribute(&rows, 0, &noise(&[3, 3], 0)).unwrap();
    assert!(
        message(cluster.execute(&columns, &[&x]).unwrap_err())
            .contains("but its argument is f32[3,3] as {devices=[3,1]<=[3]}")
    );
    assert!(
        message(cluster.execute(&rows.clone().on_devices(&[0, 1, 1]), &[]).unwrap_err())
            .contains("3 different devices")
    );
    assert!(
        message(cluster.compile(&sharded("{devices=[2,1]<=[2]}")).unwrap_err())
            .contains("a multiple of 2 partitions, not 3")
    );
    assert!(
        message(cluster.compile(&sharded("{devices=[3,1]0,0,1}")).unwrap_err())
            .contains("each of 3 partitions once")
    );
    for (groups, cause) in [
        ("{{0,1}}", "no group for device 2"),
        ("{{0,1},{1,2}}", "device 1 twice"),
        ("{{0,1,3}}", "names replica 3"),
    ] {
        let text = format!(
            "HloModule m, replica_count=3\n{ADD}\nENTRY e {{ x = f32[] parameter(0)  y = f32[] all-reduce(x), replica_groups={groups}, to_apply=add }}"
        );
        assert!(parse(&text).unwrap_err().to_string().contains(cause), "{groups}");
    }
}
