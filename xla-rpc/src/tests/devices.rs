//! A server with several devices.

use super::*;

fn rig() -> Rig {
    Rig::on(&DeviceOptions::default().with_devices(3), |_| ())
}

fn on(devices: &[i64], mut request: ExecuteGraphRequest) -> ExecuteGraphRequest {
    let device_handles =
        devices.iter().map(|&handle| DeviceHandle { handle, device_count: 3 }).collect();
    request.execution_options = Some(ExecutionOptions { device_handles, ..Default::default() });
    request
}

fn in_parallel(raw: &Raw, requests: &[ExecuteGraphRequest]) -> Result<Vec<Literal>> {
    let requests = requests.iter().map(|request| request.encode_to_vec().into()).collect();
    let answer: ExecuteParallelResponse =
        raw.call("ExecuteGraphParallel", ExecuteGraphParallelRequest { requests })?;
    answer.responses.iter().map(|response| raw.download(response.output.unwrap())).collect()
}

#[test]
fn devices_are_handed_out_and_have_their_own_memory() {
    let rig = rig();
    let raw = rig.raw();
    let handles: GetDeviceHandlesResponse =
        raw.call("GetDeviceHandles", GetDeviceHandlesRequest { device_count: 3 }).unwrap();
    assert_eq!(
        raw.refusal("GetDeviceHandles", GetDeviceHandlesRequest { device_count: 4 }),
        ErrorKind::ResourceExhausted
    );
    let request = TransferToServerRequest {
        literal: xla_proto::encode_literal(&matrix(1)).into(),
        device_handle: Some(handles.device_handles[2]),
    };
    let x =
        raw.call::<TransferToServerResponse>("TransferToServer", request).unwrap().data.unwrap();
    let in_use = |device| {
        rig.backend.on_device(device).unwrap().device().unwrap().allocator().stats().bytes_in_use
            > 0
    };
    assert_eq!([0, 1, 2].map(in_use), [false, false, true]);
    let y = raw.execute_graph(on(&[1], graph(NEGATE, &[x]))).unwrap();
    assert_eq!(([0, 1, 2].map(in_use), raw.download(y)), ([false, true, true], Ok(matrix(-1))));
}

#[test]
fn requests_run_at_once_and_one_failure_ends_the_others() {
    const WAITS: &str = "t = token[] after-all()\n i = (s32[2,2], token[]) infeed(t)\n ROOT y = s32[2,2] get-tuple-element(i), index=0";
    const SPEAKS: &str = "x = s32[2,2] parameter(0)\n t = token[] after-all()\n o = token[] outfeed(x, t)\n ROOT y = negate(x)";
    let rig = rig();
    let (raw, device) = (rig.raw(), |ordinal| rig.backend.on_device(ordinal).unwrap());
    let x = raw.upload(&matrix(1)).unwrap();
    // The first request can end only once the second has run.
    let results = thread::scope(|scope| {
        scope.spawn(|| {
            device(0).transfer_to_infeed(&device(1).transfer_from_outfeed(matrix(1).shape(), None)?)
        });
        in_parallel(&raw, &[graph(WAITS, &[]), graph(SPEAKS, &[x])])
    });
    assert_eq!(results, Ok(vec![matrix(1), matrix(-1)]));
    let error = in_parallel(&raw, &[graph(WAITS, &[]), graph(NEGATE, &[])]).unwrap_err();
    assert!(error.message().contains("takes 1 arguments"), "{error}");
}

#[test]
fn a_module_for_several_devices_runs_on_them() {
    const SUM: &str = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
        ENTRY main { x = s32[2,2] parameter(0)  ROOT y = s32[2,2] all-reduce(x), replica_groups={{0,1}}, to_apply=add }";
    const SHARDED: &str = "x = s32[2,2] parameter(0), sharding={devices=[2,1]<=[2]}\n ROOT y = s32[2,2] negate(x), sharding={devices=[1,2]<=[2]}";
    let rig = rig();
    let raw = rig.raw();
    let [x, y] = [1, 10].map(|scale| raw.upload(&matrix(scale)).unwrap());
    assert_eq!(
        in_parallel(&raw, &[on(&[2], graph(SUM, &[x])), on(&[0], graph(SUM, &[y]))]),
        Ok(vec![matrix(11); 2])
    );
    assert_eq!(in_parallel(&raw, &[on(&[2, 1], graph(SHARDED, &[x]))]), Ok(vec![matrix(-1)]));
    assert_eq!(rig.client().run(&xla_hlo::parse(SUM).unwrap(), &[matrix(1)]), Ok(matrix(2)));
}
