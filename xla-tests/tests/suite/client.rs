//! The client's behaviour, which is the same on every backend and through the stub.

use std::sync::mpsc;
use std::thread;

use xla_service::{
    Argument, CancelToken, Client, CompileOptions, Data, Error, ErrorKind, Event, ExecuteOptions,
    Layout, Literal, Program, Shape, Stream,
};
use xla_tests::{Fixture, parse};

fn compile(client: &Client, text: &str) -> Program {
    client.compile(&parse(text).unwrap_or_else(|error| panic!("{error}"))).unwrap()
}

fn upload(client: &Client, values: &[i32]) -> Data {
    client.transfer_to_server(&Literal::vector(values)).unwrap()
}

fn download(client: &Client, data: &Data) -> Vec<i32> {
    client.transfer_to_client(data).unwrap().to_vec().unwrap()
}

fn shape(text: &str) -> Shape {
    xla_hlo::parse_shape(text).unwrap()
}

const DOUBLE_IN_PLACE: &str = "HloModule double, input_output_alias={ {}: (0, {}, may-alias) }
    ENTRY main { x = s32[3] parameter(0)  ROOT y = add(x, x) }";

#[test]
fn elements_outlive_their_tuple() {
    let inner = Literal::tuple([Literal::token(), Literal::vector(&[3])]).unwrap();
    let literal = Literal::tuple([Literal::vector(&[1, 2]), inner]).unwrap();
    for client in Fixture::everywhere().clients() {
        let elements =
            client.deconstruct_tuple(&client.transfer_to_server(&literal).unwrap()).unwrap();
        let back: Vec<_> =
            elements.iter().map(|element| client.transfer_to_client(element).unwrap()).collect();
        assert_eq!(Some(&back[..]), literal.as_tuple());
        assert_eq!(
            client.deconstruct_tuple(&elements[0]).unwrap_err().message(),
            "s32[2] is not a tuple"
        );
        drop(elements);
        assert!(client.device().is_none_or(|device| device.allocator().stats().bytes_in_use == 0));
    }
}

#[test]
fn wrong_arguments_are_named() {
    let stranger = upload(&Client::interpreter(), &[1, 2, 3]);
    for client in Fixture::everywhere().clients() {
        let program = compile(client, DOUBLE_IN_PLACE);
        let error = client.execute(&program, &[&upload(client, &[1, 2])]).unwrap_err();
        assert_eq!(
            error,
            Error::invalid_argument("parameter 0 is s32[3], but its argument is s32[2]")
        );
        assert!(
            client
                .execute(&program, &[])
                .unwrap_err()
                .message()
                .ends_with("takes 1 arguments, but was given 0")
        );
        assert!(
            client
                .execute(&program, &[&stranger])
                .unwrap_err()
                .message()
                .contains("belongs to another")
        );
    }
}

#[test]
fn layouts_are_honoured_at_the_edges() {
    let module = parse("t = (s32[2,3,4], token[]) parameter(0)\n x = get-tuple-element(t), index=0\n ROOT y = negate(x)").unwrap();
    let array =
        |sign: i32| Literal::from_vec(&[2, 3, 4], (0..24).map(|i| sign * i).collect()).unwrap();
    let options = CompileOptions::default()
        .with_argument_layouts(vec![shape("(s32[2,3,4]{0,2,1}, token[])")])
        .with_result_layout(shape("s32[2,3,4]{1,0,2}"));
    for fixture in [Fixture::everywhere(), Fixture::local().disable_passes(["inline"])] {
        for client in fixture.clients() {
            let program = client.compile_with(&module, &options).unwrap();
            for layout in [[0, 2, 1], [2, 1, 0]] {
                let argument = Literal::tuple([
                    array(1).with_layout(Layout::new(&layout).unwrap()).unwrap(),
                    Literal::token(),
                ])
                .unwrap();
                let result = client
                    .execute(&program, &[&client.transfer_to_server(&argument).unwrap()])
                    .unwrap();
                let result = client.transfer_to_client(&result).unwrap();
                assert_eq!(
                    (&result, Some(result.shape())),
                    (&array(-1), options.result_layout.as_ref())
                );
            }
        }
    }
}

#[test]
fn donation_reuses_memory_only_when_nobody_else_has_it() {
    let address = |data: &Data| data.as_local().map(|value| value.leaves()[0].address());
    for client in Fixture::everywhere().clients() {
        let program = compile(client, DOUBLE_IN_PLACE);
        let donate = |data| {
            client
                .execute_with(&program, [Argument::Donated(data)], &ExecuteOptions::default())
                .unwrap()
        };
        let x = upload(client, &[1, 2, 3]);
        for copied in [client.execute(&program, &[&x]).unwrap(), donate(x.clone())] {
            assert_eq!(
                (download(client, &x), download(client, &copied)),
                (vec![1, 2, 3], vec![2, 4, 6])
            );
        }
        let before = address(&x);
        let doubled = donate(x);
        assert_eq!((address(&doubled), download(client, &doubled)), (before, vec![2, 4, 6]));

        let Some(device) = client.device() else { continue };
        let view = doubled.as_local().unwrap().leaves()[0].external_view().unwrap();
        assert_ne!(address(&donate(doubled)), Some(view.address()));
        let literal = Literal::vector(&[5, 6, 7]);
        let read_only = device.transfer_manager().share_literal(&literal).unwrap();
        assert_eq!(
            (download(client, &donate(read_only.into())), literal),
            (vec![10, 12, 14], Literal::vector(&[5, 6, 7]))
        );
    }
}

#[test]
fn a_buffer_announces_its_end() {
    let client = Client::interpreter();
    let (first, second) = (upload(&client, &[1]), upload(&client, &[1]));
    let buffer = |data: &Data| data.as_local().unwrap().leaves()[0].clone();
    assert_ne!(buffer(&first).id(), buffer(&second).id());
    let (send, ended) = mpsc::channel();
    buffer(&first).on_drop(move || send.send(()).unwrap());
    assert!(ended.try_recv().is_err());
    drop(first);
    assert!(ended.try_recv().is_ok());
}

#[test]
fn queued_runs_chain_and_pass_failures_on() {
    let options = ExecuteOptions::default();
    for client in Fixture::local().clients() {
        let (transfers, streams) =
            (client.device().unwrap().transfer_manager(), [Stream::new(), Stream::new()]);
        let program = compile(client, DOUBLE_IN_PLACE);
        let double = program.as_local().unwrap();
        let (gate, open) = Event::pending();
        streams[0].wait_for_event(&gate);
        let mut value = upload(client, &[1, 2, 3]).as_local().unwrap().clone();
        for step in 0..4 {
            value =
                double.run_async(&streams[step % 2], [Argument::Donated(value)], &options).unwrap();
        }
        assert_eq!(value.leaves()[0].ready_event().poll(), None);
        open.complete(Ok(()));
        assert_eq!(
            transfers.transfer_from_device(&Stream::new(), &value),
            Ok(Literal::vector(&[16, 32, 48]))
        );

        let feed = compile(
            client,
            "t = after-all()\n f = (s32[3], token[]) infeed(t)\n ROOT x = get-tuple-element(f), index=0",
        );
        let failed = feed.as_local().unwrap().run_async(&streams[0], [], &options).unwrap();
        let dependent =
            double.run_async(&streams[1], [Argument::Borrowed(&failed)], &options).unwrap();
        client.transfer_to_infeed(&Literal::scalar(1.0f32)).unwrap();
        let error = client.transfer_to_client(&dependent.into()).unwrap_err();
        assert_eq!(error.message(), "the next infeed value is f32[], not s32[3]");
    }
}

#[test]
fn a_queued_run_fills_the_memory_that_it_was_given_and_shows_its_calls_the_context() {
    for client in Fixture::local().clients() {
        let read_context = |call: &mut xla_service::CustomCallFrame<'_, '_>| {
            call.result::<i32>(0)?[0] = call.context::<i32>().copied().unwrap_or(-1);
            Ok(())
        };
        client.device().unwrap().custom_calls().register("context", read_context).unwrap();
        let program =
            compile(client, r#"ROOT x = s32[] custom-call(), custom_call_target="context""#);
        let local = program.as_local().unwrap();
        let options = ExecuteOptions::default();
        for (options, expected) in
            [(options.clone().with_context(7), 7), (options.with_context("other"), -1)]
        {
            let memory = local.allocate_result().unwrap();
            let address = memory.address(0);
            let result = local.run_async_into(&Stream::new(), [], memory, &options).unwrap();
            assert_eq!(Some(result.leaves()[0].address()), address);
            assert_eq!(client.transfer_to_client(&result.into()), Ok(Literal::scalar(expected)));
        }
    }
}

/// Adds up what it is fed, and feeds out each total, until the total is negative.
const RUNNING_TOTAL: &str = "
    more { s = (s32[], token[]) parameter(0)  n = get-tuple-element(s), index=0  z = s32[] constant(0)  ROOT c = compare(n, z), direction=GE }
    step {
      s = (s32[], token[]) parameter(0)
      n = get-tuple-element(s), index=0
      t = get-tuple-element(s), index=1
      fed = (s32[], token[]) infeed(t)
      x = get-tuple-element(fed), index=0
      u = get-tuple-element(fed), index=1
      total = add(n, x)
      sent = outfeed(total, u)
      ROOT next = tuple(total, sent)
    }
    ENTRY main {
      z = s32[] constant(0)
      t = after-all()
      start = tuple(z, t)
      end = while(start), condition=more, body=step
      ROOT n = get-tuple-element(end), index=0
    }";

#[test]
fn a_running_program_talks_through_its_feeds() {
    for client in Fixture::everywhere().clients() {
        let program = compile(client, RUNNING_TOTAL);
        thread::scope(|scope| {
            let run = scope.spawn(|| client.execute(&program, &[]).unwrap());
            for (fed, total) in [(3, 3), (4, 7), (-9, -2)] {
                client.transfer_to_infeed(&Literal::scalar(fed)).unwrap();
                let error = client.transfer_from_outfeed(&shape("f32[2]"), None).unwrap_err();
                assert_eq!(error.message(), "the next outfeed value is s32[], not f32[2]");
                assert_eq!(
                    client.transfer_from_outfeed(&shape("s32[]"), None),
                    Ok(Literal::scalar(total))
                );
            }
            assert_eq!(download(client, &run.join().unwrap()), [-2]);
        });
    }
}

#[test]
fn cancelling_stops_an_endless_loop_and_a_blocked_feed() {
    let endless = "
        always { n = s32[] parameter(0)  ROOT c = pred[] constant(true) }
        again { n = s32[] parameter(0)  ROOT m = negate(n) }
        ENTRY main {
          one = s32[] constant(1)
          t = after-all()
          started = outfeed(one, t)
          n = add-dependency(one, started)
          ROOT never = while(n), condition=always, body=again
        }";
    for client in Fixture::everywhere().clients() {
        for text in [endless, RUNNING_TOTAL] {
            let (program, cancel) = (compile(client, text), CancelToken::new());
            let options = ExecuteOptions::default().with_cancel(cancel.clone());
            thread::scope(|scope| {
                let run = scope.spawn(|| client.execute_with(&program, [], &options));
                if text == RUNNING_TOTAL {
                    client.transfer_to_infeed(&Literal::scalar(1)).unwrap();
                }
                client.transfer_from_outfeed(&shape("s32[]"), None).unwrap();
                cancel.cancel();
                assert_eq!(run.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
            });
            assert_eq!(
                client.transfer_from_outfeed(&shape("s32[]"), Some(&cancel)).unwrap_err().kind(),
                ErrorKind::Cancelled
            );
        }
    }
}

#[test]
fn the_seed_chooses_the_random_numbers_on_every_backend() {
    let mut draws = Vec::new();
    for client in Fixture::everywhere().clients() {
        let program = compile(
            client,
            "low = s32[] constant(0)\n high = s32[] parameter(0)\n ROOT r = s32[8] rng(low, high), distribution=rng_uniform",
        );
        let high = client.transfer_to_server(&Literal::scalar(1_000_000)).unwrap();
        let draw = |seed| {
            client.execute_with(
                &program,
                [Argument::Borrowed(&high)],
                &ExecuteOptions::default().with_seed(seed),
            )
        };
        draws.push([0, 0, 1].map(|seed| download(client, &draw(seed).unwrap())));
    }
    assert!(draws[0][0] == draws[0][1] && draws[0][0] != draws[0][2]);
    assert!(draws.iter().all(|draw| *draw == draws[0]), "{draws:?}");
}

#[test]
fn the_compilation_cache_is_bounded_and_tells_constants_apart() {
    // They differ in one element of many, which a sampling hash does not see.
    let literal = |last: i32| Literal::vector(&[vec![0; 998], vec![last, 0]].concat());
    let module = |last| {
        let b = xla_builder::XlaBuilder::new("constant");
        b.build(b.constant(literal(last))).unwrap()
    };
    for client in Fixture::everywhere().clients() {
        let client = client.clone().with_cache_capacity(2);
        for last in [1, 2, 1, 3, 1, 2] {
            assert_eq!(client.execute_and_transfer(&module(last), &[]), Ok(literal(last)));
        }
        let stats = client.cache_stats();
        assert_eq!((stats.hits, stats.misses, stats.entries), (2, 4, 2));
    }
}

#[test]
fn custom_calls_are_rust_closures() {
    let module = |target: &str| {
        parse(&format!("x = s32[3] parameter(0)\n ROOT y = s32[3] custom-call(x), custom_call_target=\"{target}\", backend_config=\"abcd\"")).unwrap()
    };
    for client in Fixture::local().clients() {
        let calls = client.device().unwrap().custom_calls();
        let scale = calls.register("scale", |call| {
            let (x, factor) = (call.operand::<i32>(0)?, call.config().len() as i32);
            call.result::<i32>(0)?.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
            Ok(())
        });
        scale.and(calls.register("mistyped", |call| call.operand::<f32>(0).map(drop))).unwrap();
        calls.register("broken", |_| panic!("oh no")).unwrap();
        assert!(calls.register("scale", |_| Ok(())).is_err());

        let run = |target| client.run(&module(target), &[Literal::vector(&[1, 2, 3])]);
        assert_eq!(run("scale"), Ok(Literal::vector(&[4, 8, 12])));
        assert_eq!(
            run("mistyped").unwrap_err().message(),
            "custom call `mistyped`: there is no operand 0 of type f32"
        );
        assert_eq!(run("broken").unwrap_err().message(), "custom call `broken` panicked: oh no");
        assert!(client.compile(&module("absent")).unwrap_err().message().contains("absent"));
    }
}
