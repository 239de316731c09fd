//! Tokens, limits, expiry, deadlines and stopping.

use super::ErrorKind::*;
use super::*;

#[test]
fn a_token_is_demanded_of_every_call() {
    let rig = Rig::new(|options| options.token = Some("open-sesame".into()));
    let with = |token| connect_with(&rig.address(), &ConnectOptions::default().with_token(token));
    assert_eq!(
        with("open-sesame").unwrap().run(&parse(NEGATE).unwrap(), &[matrix(1)]),
        Ok(matrix(-1))
    );
    for wrong in ["open-sesam", "open-sesame!"] {
        assert_eq!(
            with(wrong).unwrap_err(),
            Error::new(Unauthenticated, "the bearer token is wrong")
        );
    }
    for method in ["TransferToServer", "Unpack"] {
        assert_eq!(rig.raw().refusal(method, ()), Unauthenticated);
    }
    let empty =
        Server::start(Client::interpreter(), &ServerOptions::default().with_port(0).with_token(""));
    assert_eq!(empty.unwrap_err().kind(), InvalidArgument);
}

#[test]
fn reset_needs_permission() {
    for allowed in [false, true] {
        let rig = Rig::new(|options| options.allow_reset = allowed);
        let (raw, client) = (rig.raw(), rig.client());
        let x = raw.upload(&matrix(1)).unwrap();
        client.transfer_to_infeed(&Literal::scalar(1)).unwrap();
        let outcome = raw
            .call::<()>("ResetDevice", ResetDeviceRequest::default())
            .map_err(|error| error.kind());
        let expected = if allowed { (Ok(()), false, 0) } else { (Err(PermissionDenied), true, 20) };
        assert_eq!((outcome, raw.download(x).is_ok(), rig.bytes_in_use()), expected);
    }
}

#[test]
fn a_handle_lasts_while_any_connection_that_used_it_is_open() {
    let rig = Rig::new(|options| options.handle_grace = Duration::from_millis(50));
    let (maker, heir, passer_by) = (rig.raw(), rig.raw(), rig.raw());
    let [shared, abandoned] = [1, 2].map(|n| maker.upload(&matrix(n)).unwrap());
    assert!(heir.download(shared).and(passer_by.download(shared)).is_ok());
    drop((passer_by, maker));
    eventually("the unused handle expired", || rig.bytes_in_use() == 16);
    assert_eq!(
        (heir.download(shared), heir.download(abandoned).unwrap_err().kind()),
        (Ok(matrix(1)), InvalidArgument)
    );
    drop(heir);
    eventually("the shared handle expired", || rig.bytes_in_use() == 0);
}

#[test]
fn the_stub_frees_what_it_drops_before_it_needs_the_room() {
    let rig = Rig::on(&DeviceOptions::default().with_memory_limit(20), |options| {
        options.max_executables = 1
    });
    let client = rig.client();
    for n in 0..20 {
        let (x, _program) = (
            client.transfer_to_server(&matrix(n)).unwrap(),
            client.compile(&parse(NEGATE).unwrap()).unwrap(),
        );
        assert_eq!(client.transfer_to_client(&x), Ok(matrix(n)));
    }
    eventually("the last handle was freed", || rig.bytes_in_use() == 0);
}

#[test]
fn each_limit_is_resource_exhausted_and_passes() {
    let rig = Rig::on(&DeviceOptions::default().with_memory_limit(1 << 20), |options| {
        (options.max_message_bytes, options.max_handles, options.max_executables) = (1 << 16, 3, 1);
    });
    let (raw, client) = (rig.raw(), rig.client());
    let refusal = |outcome: Result<GlobalDataHandle>| {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), ResourceExhausted, "{error}");
        error.to_string()
    };
    let zeros = |count: usize| {
        graph(
            &format!("z = u8[] constant(0)\n ROOT b = u8[{count}] broadcast(z), dimensions={{}}"),
            &[],
        )
    };
    assert!(refusal(raw.upload(&Literal::vector(&vec![0u8; 1 << 17]))).contains("65536 bytes"));
    assert!(refusal(raw.execute_graph(zeros(1 << 40))).contains("out of device memory"));
    let too_large_to_fetch = raw.execute_graph(zeros(1 << 17)).unwrap();
    assert_eq!(raw.download(too_large_to_fetch).unwrap_err().kind(), ResourceExhausted);

    let held =
        [too_large_to_fetch, raw.upload(&matrix(1)).unwrap(), raw.upload(&matrix(2)).unwrap()];
    assert!(refusal(raw.upload(&matrix(3))).contains("3 handles"));
    raw.unregister(&held).unwrap();
    assert_eq!(raw.upload(&matrix(3)).and_then(|x| raw.download(x)), Ok(matrix(3)));

    let _first = client.compile(&parse(NEGATE).unwrap()).unwrap();
    assert_eq!(client.compile(&parse(ENDLESS).unwrap()).unwrap_err().kind(), ResourceExhausted);
}

#[test]
fn deep_nesting_is_refused() {
    let rig = Rig::new(|_| ());
    let wrap = |field: u32, head: &[u8], inner: Vec<u8>| {
        let mut outer = head.to_vec();
        prost::encoding::bytes::encode(field, &inner, &mut outer);
        outer
    };
    let tuples = (0..5000).fold(Vec::new(), |inner, _| wrap(4, &[0x10, 13], inner));
    let one_tuple_shape = wrap(1, &[], shape_message("(())").to_vec());
    let literals = (0..5000).fold(Vec::new(), |inner, _| wrap(10, &one_tuple_shape, inner));
    for literal in [wrap(1, &[], tuples), literals] {
        assert_eq!(
            rig.raw().refusal(
                "TransferToServer",
                TransferToServerRequest { literal: literal.into(), device_handle: None }
            ),
            InvalidArgument
        );
    }
}

#[test]
fn a_deadline_stops_the_work_and_frees_its_place() {
    let rig = Rig::new(|options| options.max_concurrent_work = 1);
    let (raw, x) = (rig.raw(), rig.raw().upload(&matrix(1)).unwrap());
    for text in [ENDLESS, WAITS_FOR_INFEED] {
        let outcome = raw.0.call_within(
            Some(Duration::from_millis(100)),
            "ExecuteGraph",
            Outgoing::of(&graph(text, &[])),
            None,
        );
        assert_eq!(outcome.unwrap_err().kind(), DeadlineExceeded);
        eventually("the one place for work was free", || {
            raw.execute_graph(graph(NEGATE, &[x])).is_ok()
        });
    }
}

#[test]
fn work_in_progress_is_limited_and_finishes_during_a_drain() {
    let rig = Rig::new(|options| options.max_concurrent_work = 1);
    let (client, raw) = (rig.client(), rig.raw());
    let announcing = "t = after-all()\n one = s32[] constant(1)\n u = outfeed(one, t)\n ROOT fed = (s32[], token[]) infeed(u)";
    let program = client.compile(&parse(announcing).unwrap()).unwrap();
    let Rig { server, backend } = rig;
    let address = server.address();
    thread::scope(|scope| {
        let run = scope.spawn(|| client.execute(&program, &[]));
        client.transfer_from_outfeed(&shape("s32[]"), None).unwrap();
        assert_eq!(raw.refusal("ExecuteGraph", graph(ENDLESS, &[])), ResourceExhausted);
        scope.spawn(move || drop(server));
        eventually("the server stopped listening", || {
            std::net::TcpStream::connect(address).is_err()
        });
        backend.transfer_to_infeed(&Literal::scalar(7)).unwrap();
        assert_eq!(run.join().unwrap().unwrap().shape(), &shape("(s32[], token[])"));
    });
}

#[test]
fn a_server_that_stops_or_never_speaks_is_an_error() {
    let rig = Rig::new(|options| options.drain_timeout = Duration::ZERO);
    let client = rig.client();
    let endless = client.compile(&parse(ENDLESS).unwrap()).unwrap();
    thread::scope(|scope| {
        let run = scope.spawn(|| client.execute(&endless, &[]));
        eventually("the run had room for its result", || rig.bytes_in_use() > 0);
        drop(rig);
        assert_eq!(run.join().unwrap().unwrap_err().kind(), Unavailable);
    });

    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let options =
        ConnectOptions { connect_timeout: Duration::from_millis(100), ..Default::default() };
    assert_eq!(
        connect_with(&mute.local_addr().unwrap().to_string(), &options).unwrap_err().kind(),
        Unavailable
    );
    assert_eq!(connect("no port").unwrap_err().message(), "`no port` is not of the form HOST:PORT");
}

#[cfg(feature = "test-tls")]
#[test]
fn tls_serves_those_who_trust_the_certificate() {
    let identity = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (ours, other) = (identity(), identity());
    let rig = Rig::new(|options| {
        *options = options
            .clone()
            .with_tls(ours.cert.pem().into(), ours.signing_key.serialize_pem().into())
    });
    let address = format!("localhost:{}", rig.server.address().port());
    let trusting = |pem: Option<String>| {
        connect_with(&address, &ConnectOptions { tls_ca: pem.map(Vec::from), ..Default::default() })
    };
    for refused in [trusting(None), trusting(Some(other.cert.pem()))] {
        assert_eq!(refused.unwrap_err().kind(), Unavailable);
    }
    assert_eq!(
        trusting(Some(ours.cert.pem())).unwrap().run(&parse(NEGATE).unwrap(), &[matrix(1)]),
        Ok(matrix(-1))
    );
}

#[test]
fn connections_that_never_call_give_up_their_places() {
    use std::io::{Read, Write};
    let rig = Rig::new(|options| {
        (options.max_connections, options.handshake_timeout) = (4, Duration::from_secs(1));
    });
    let early = rig.client();
    let x = early.transfer_to_server(&matrix(1)).unwrap();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let stalled = [0, 10, preface.len()].map(|sent| {
        let mut socket = std::net::TcpStream::connect(rig.server.address()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(25))).unwrap();
        socket.write_all(&preface[..sent]).unwrap();
        socket
    });
    for mut socket in stalled {
        socket.read_to_end(&mut Vec::new()).expect("the server closes the connection");
    }
    eventually("a newcomer was served", || connect(&rig.address()).is_ok());
    assert_eq!(early.transfer_to_client(&x), Ok(matrix(1)));
}

#[test]
fn the_limit_on_messages_counts_their_encoded_size() {
    let rig = Rig::new(|options| options.max_message_bytes = 1 << 16);
    let (raw, client) = (rig.raw(), rig.client());
    for (ty, count) in [("s32", 16_000), ("s64", 8_000)] {
        let filled = |n| {
            format!("n = {ty}[] constant({n})\n b = {ty}[{count}] broadcast(n), dimensions={{}}")
        };
        assert!(client.run(&parse(&filled(1)).unwrap(), &[]).is_ok());
        let error = client.run(&parse(&filled(-1)).unwrap(), &[]).unwrap_err();
        assert!(error.kind() == ResourceExhausted && error.message().contains("65536"), "{error}");
        let computation = module(&filled(-1));
        let constant = ComputeConstantGraphRequest { computation, ..Default::default() };
        assert_eq!(raw.refusal("ComputeConstantGraph", constant), ResourceExhausted);
        let feeding = format!("{}\n t = after-all()\n ROOT u = outfeed(b, t)", filled(-1));
        raw.execute_graph(graph(&feeding, &[])).unwrap();
        let fed = client.transfer_from_outfeed(&shape(&format!("{ty}[{count}]")), None);
        assert_eq!(fed.unwrap_err().kind(), ResourceExhausted);
    }
}

#[test]
fn only_a_server_that_welcomes_pings_gets_them_often() {
    use tonic::transport::server::TcpIncoming;
    let pings = |address: &str| stub::greet(address, &ConnectOptions::default()).unwrap().pings;
    assert_eq!(pings(&Rig::new(|_| ()).address()), PING_INTERVAL);

    // Somebody else's server, which answers every call with an empty message.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    let service = tower::service_fn(|request: http::Request<tonic::body::Body>| async {
        let answer = tower::service_fn(|_| async { Ok(tonic::Response::new(Outgoing::of(&()))) });
        let mut grpc = tonic::server::Grpc::new(transport::BytesCodec);
        Ok::<_, std::convert::Infallible>(grpc.unary(answer, request).await)
    });
    runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    assert!(pings(&address) > Duration::from_mins(5));
}
