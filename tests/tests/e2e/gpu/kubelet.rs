//! Pods' GPUs, from the kubelet's checkpoint and from a stand-in for its gRPC service.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hyper::{HeaderMap, Response};
use joulebook_tests::node::{Job, Layout, files};
use serde_json::json;

use super::{FLAG, Rig, final_gpu_energy};

const LOOKUPS: &str = "joulebook_gpu_holder_lookups_total";
const SLICES: [&str; 4] = ["GPU-1::0", "GPU-1::1", "GPU-1::2", "GPU-1::3"];

/// A protobuf field of bytes.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.as_ref().len(), &mut bytes).unwrap();
    [&bytes, content.as_ref()].concat()
}

/// `ContainerDevices`.
fn devices(resource: &str, ids: &[&str]) -> Vec<u8> {
    [field(1, resource), ids.iter().flat_map(|id| field(2, id)).collect()].concat()
}

/// One of `ListPodResourcesResponse`'s pods.
fn pod(namespace: &str, name: &str, devices: &[Vec<u8>]) -> Vec<u8> {
    let container = [field(1, "main"), devices.iter().flat_map(|it| field(2, it)).collect()];
    field(1, [field(1, name), field(2, namespace), field(3, container.concat())].concat())
}

/// Serves until the test ends. As the kubelet's, its socket is for its owner alone.
fn serve(root: &Path, pods: Vec<u8>, allocatable: Vec<u8>) {
    let folder = root.join("kubelet/pod-resources");
    fs::create_dir_all(&folder).unwrap();
    let listener = std::os::unix::net::UnixListener::bind(folder.join("kubelet.sock")).unwrap();
    fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
    let answer = async move |socket| {
        let mut connection =
            h2::server::handshake(tokio::net::UnixStream::from_std(socket)?).await?;
        let mut requests = Vec::new();
        while let Some((request, mut respond)) = connection.accept().await.transpose()? {
            assert_eq!(request.headers()["content-type"], "application/grpc");
            let message = match request.uri().path() {
                "/v1.PodResourcesLister/List" => &pods,
                "/v1.PodResourcesLister/GetAllocatableResources" => &allocatable,
                other => panic!("the kubelet has no {other}"),
            };
            let head = Response::builder().header("content-type", "application/grpc").body(())?;
            let mut body = respond.send_response(head, false)?;
            let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
            body.send_data(framed.into(), false)?;
            body.send_trailers(HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]))?;
            requests.push(request);
        }
        anyhow::Ok(())
    };
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for socket in listener.incoming().flatten() {
            socket.set_nonblocking(true).unwrap();
            let _ = runtime.block_on(answer(socket));
        }
    });
}

/// Its exporter starts before any of the kubelet's folders exist.
fn rig() -> Rig {
    Rig::new(&[0, 1])
}

/// Pod `a` has the first GPU, `b` three of the second's four time slices, and `c` nothing.
fn run_three_pods(rig: &Rig, way: &str) {
    for (id, uid) in (1..).zip(["a", "b", "c"]) {
        rig.start_unit(Job::new(id, 0..1, 0.0).at(Layout::Pod { uid: uid.into() }), uid);
    }
    rig.expect(LOOKUPS, &[("way", way)], 3.0);
    rig.expect(FLAG, &[("uuid", "a"), ("manager", "k8s"), ("gpuuuid", "GPU-0")], 1.0);
    rig.gpus.set_joules(0, 500.0);
    rig.gpus.set_joules(1, 400.0);
    (1..4).for_each(|id| _ = rig.node.end_job(id));
    let paid = ["a", "b", "c"].map(|uid| final_gpu_energy(&rig.exporter, uid));
    assert_eq!(paid, [Some(500.0), Some(300.0), None]);
    rig.expect_account("idle", 100.0);
}

#[test]
fn the_api_names_pods_and_their_log_folders_give_the_uids() {
    let rig = rig();
    let adapter = devices("example.org/nic", &["0000:5e:00.2"]);
    let mut pods = [
        pod("lab", "train", &[devices("nvidia.com/gpu", &["GPU-0"]), adapter.clone()]),
        pod("web", "train", &[devices("nvidia.com/gpu.shared", &SLICES[..3])]),
        pod("web", "proxy", &[adapter]),
    ]
    .concat();
    // More than HTTP/2 sends before the client asks for the rest.
    pods.extend((0..500).flat_map(|index| pod("other", &format!("{index:0200}"), &[])));
    serve(rig.node.root(), pods, field(1, devices("nvidia.com/gpu.shared", &SLICES)));
    for folder in ["lab_train_a", "web_train_b", "web_proxy_c"] {
        fs::create_dir_all(rig.node.root().join("pods").join(folder)).unwrap();
    }
    run_three_pods(&rig, "pod_resources");
    let doctor = rig.gpus.attach(&mut rig.node.command()).arg("doctor").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&doctor).contains("from the kubelet's pod-resources API"));
}

#[test]
fn the_checkpoint_serves_without_the_api() {
    let rig = rig();
    let entry = |pod, ids: &[&str]| json!({"PodUID": pod, "ContainerName": "main", "DeviceIDs": {"-1": ids}});
    let entries = [entry("a", &["GPU-0"]), entry("b", &SLICES[..2]), entry("b", &SLICES[1..3])];
    let registered =
        json!({"nvidia.com/gpu": ["GPU-0"], "nvidia.com/gpu.shared": SLICES, "gone": null});
    files::write(
        rig.node.root().join("kubelet/device-plugins/kubelet_internal_checkpoint"),
        json!({"Data": {"PodDeviceEntries": entries, "RegisteredDevices": registered}, "Checksum": 1}),
    );
    run_three_pods(&rig, "kubelet_checkpoint");
}
