//! Runs bursty CUDA jobs on this machine's first GPU, as Slurm jobs of a node made of ordinary
//! files, and checks the exporter's figures against NVML's counter. It needs only the driver.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fs;
use std::process::Command;
use std::ptr::null_mut;
use std::thread::sleep;
use std::time::{Duration, Instant};

use joulebook_common::series;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::{Cgroups, Job, Node};
use joulebook_tests::process::stdout_of;
use joulebook_tests::{assert_near, gpus, wait_until};
use libloading::Library;
use nvml_wrapper::Nvml;

/// Each job's id and seconds. Each starts as the one before ends.
const JOBS: [(u32, u64); 3] = [(1, 60), (2, 5), (3, 20)];
/// Milliseconds of work, then of rest.
const BURSTS: [(u64, u64); 5] = [(2300, 1100), (700, 2900), (4100, 600), (300, 1700), (1500, 4200)];

/// Four chains of multiply-adds. The store keeps them from being optimised away.
const KERNEL: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry burn(.param .u64 out) {
    .reg .f32 a, b, c, d; .reg .u32 i; .reg .u64 to; .reg .pred more;
    mov.u32 i, %tid.x;
    cvt.rn.f32.u32 a, i; mul.f32 a, a, 0.003;
    add.f32 b, a, 0.01; add.f32 c, a, 0.02; add.f32 d, a, 0.03;
    mov.u32 i, 0;
again:
    fma.rn.f32 a, a, a, -1.9; fma.rn.f32 b, b, b, -1.9; fma.rn.f32 c, c, c, -1.9; fma.rn.f32 d, d, d, -1.9;
    add.u32 i, i, 1;
    setp.lt.u32 more, i, 100000;
    @more bra again;
    add.f32 a, a, b; add.f32 c, c, d; add.f32 a, a, c;
    ld.param.u64 to, [out];
    st.global.f32 [to], a;
    ret;
}";

fn main() {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, seconds] if mode == "job" => {
            job(Duration::from_secs(seconds.parse().expect("seconds")))
        }
        _ => check(),
    }
}

fn check() {
    let nvml = Nvml::init().expect("this machine has an NVIDIA GPU and its driver");
    let gpu = nvml.device_by_index(0).expect("this machine has an NVIDIA GPU");
    let uuid = gpu.uuid().expect("the GPU has a UUID");
    let counter = || gpu.total_energy_consumption().expect("the GPU counts energy") as f64 / 1e3;
    let driver = nvml.sys_driver_version().unwrap_or_default();
    println!("{}, driver {driver}", gpu.name().unwrap_or_default());

    let node = Node::new(Cgroups::V2);
    let mut command = node.command();
    let exporter = Exporter::start(gpus::attach_slurm(node.root(), &mut command));
    wait_until("the GPU is read", || {
        exporter.scrape().sum("joulebook_gpu_up", &[("gpuuuid", &uuid)]) == Some(1.0)
    });

    let mut truths = Vec::new();
    for (id, seconds) in JOBS {
        gpus::prolog(node.root(), id, &uuid);
        let began = node.start_job(Job::new(id, 0..1, 1.0));
        let (before, cpu_before) = (counter(), reader_cpu(exporter.daemon.id()));
        let mut job = Command::new(std::env::current_exe().expect("this program has a path"));
        let busy =
            stdout_of(job.args(["job", &seconds.to_string()]).env("CUDA_VISIBLE_DEVICES", &uuid));
        let cpu = reader_cpu(exporter.daemon.id()) - cpu_before;
        let minutes = (node.end_job(id).seconds - began.seconds) / 60.0;
        truths.push((id, counter() - before, busy, minutes, cpu));
    }

    let mut results = Vec::new();
    for (id, truth, busy, minutes, cpu) in truths {
        exporter.final_energy(id);
        let (scrape, uuid) = (exporter.scrape(), id.to_string());
        let charged =
            scrape.sum(series::UNIT_ENERGY, &[("uuid", &uuid), ("source", "nvml")]).unwrap_or(0.0);
        println!(
            "job {id}, {:.1} s: charged {charged:.1} J, NVML counted {truth:.1} J ({:+.3}%); \
             busy {:.1} s, really {} s; reading took {:.1} ms of CPU a minute",
            minutes * 60.0,
            (charged / truth - 1.0) * 100.0,
            scrape.sum(series::UNIT_GPU_BUSY, &[("uuid", &uuid)]).unwrap_or(f64::NAN),
            busy.trim(),
            cpu.as_secs_f64() * 1e3 / minutes,
        );
        // The counter moves every 100 ms, so two readers can be a step apart at either end of a job.
        // That is below 1% from 20 s on.
        results.push((id, charged, truth, (0.2 / (minutes * 60.0)).max(0.01)));
    }
    for (id, charged, truth, tolerance) in results {
        assert_near(&format!("job {id}'s GPU energy"), charged, truth, tolerance);
    }
}

/// The CPU time of the exporter's thread for the first GPU.
fn reader_cpu(pid: u32) -> Duration {
    let threads = gpus::threads(pid).into_iter().filter(|(name, _)| name == "gpu-0");
    let nanoseconds = threads.filter_map(|(_, folder)| {
        fs::read_to_string(folder.join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanoseconds.sum())
}

/// Prints how many seconds it kept the GPU busy.
fn job(length: Duration) {
    type Pointer = *mut c_void;
    // SAFETY: the driver's library has no initialiser that asks anything of its loader.
    let cuda = unsafe { Library::new("libcuda.so.1") }.expect("the CUDA driver is installed");
    macro_rules! call {
        ($name:literal $(, $value:expr => $type:ty)*) => {{
            // SAFETY: each call below gives the types that cuda.h declares, and valid pointers.
            let status = unsafe {
                cuda.get::<unsafe extern "C" fn($($type),*) -> i32>($name.as_bytes()).expect($name)($($value),*)
            };
            assert_eq!(status, 0, "{} failed", $name);
        }};
    }
    let (mut context, mut module, mut kernel, mut out) = (null_mut(), null_mut(), null_mut(), 0);
    call!("cuInit", 0 => u32);
    call!("cuDevicePrimaryCtxRetain", &mut context => &mut Pointer, 0 => i32);
    call!("cuCtxSetCurrent", context => Pointer);
    call!("cuModuleLoadData", &mut module => &mut Pointer, KERNEL.as_ptr() => *const _);
    call!("cuModuleGetFunction", &mut kernel => &mut Pointer, module => Pointer, c"burn".as_ptr() => *const _);
    call!("cuMemAlloc_v2", &mut out => &mut u64, 4 => usize);

    let (end, mut busy) = (Instant::now() + length, Duration::ZERO);
    let left = || end.saturating_duration_since(Instant::now());
    for (work, rest) in BURSTS.into_iter().cycle().take_while(|_| !left().is_zero()) {
        let (began, work) = (Instant::now(), Duration::from_millis(work).min(left()));
        while began.elapsed() < work {
            call!(
                "cuLaunchKernel", kernel => Pointer,
                2048 => u32, 1 => u32, 1 => u32, 256 => u32, 1 => u32, 1 => u32,
                0 => u32, null_mut() => Pointer, &[&out] => &[&u64; 1], null_mut() => Pointer
            );
            call!("cuCtxSynchronize");
        }
        busy += began.elapsed();
        sleep(Duration::from_millis(rest).min(left()));
    }
    println!("{:.1}", busy.as_secs_f64());
}
