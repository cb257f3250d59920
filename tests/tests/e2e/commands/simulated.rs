//! On a simulated cluster and a real Prometheus, through a server and without one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use joulebook_tests::api::ApiServer;
use joulebook_tests::cluster::{
    Cluster, Job, Load, MINUTE, Millis, node_watts, whole_nodes_joules,
};
use joulebook_tests::process::{error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::{PUE, Updater};
use joulebook_tests::{assert_near, binaries};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::assert_has;

/// The books reach to 20 minutes after `begin`, which was an hour ago. The engine reaches to now.
struct Site {
    prometheus: Prometheus,
    cluster: Cluster,
    updater: Updater,
    config: Value,
    begin: Millis,
}

impl Site {
    fn new() -> Option<Self> {
        let prometheus = Prometheus::receiving()?;
        let begin = jiff::Timestamp::now().as_second() * 1000 - 60 * MINUTE;
        let job =
            |id, node, from, to| Job::new(id, node, begin + from * MINUTE..begin + to * MINUTE);
        let load = Load { period: 10 * MINUTE, lull: 5 * MINUTE, low: 0.0, high: 0.25 };
        let jobs = vec![
            Job {
                name: "=cmd|<b>\u{1b}[2J".into(),
                project: "../etc".into(),
                load,
                ..job(1, 0, 1, 11)
            },
            job(2, 1, 2, 600),
            Job { array: Some((3, 0)), ..job(3, 2, 1, 3) },
            Job { array: Some((3, 1)), ..job(4, 2, 4, 6) },
            Job { array: Some((5, 7)), ..job(6, 2, 30, 50) },
            Job { user: "later".into(), ..job(1, 0, 40, 45) },
        ];
        let mut cluster = Cluster::new("alpha", 3, begin, jobs);
        let mut config =
            Updater::config(begin, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
        config["server"]["web"] = json!({"socket": "api.sock", "route_prefix": "/books"});
        let updater = Updater::with_config(&config);
        cluster.run_until(begin + 20 * MINUTE, &prometheus.url());
        updater.update(cluster.now()).unwrap();
        cluster.run_until(begin + 60 * MINUTE, &prometheus.url());
        Some(Self { prometheus, cluster, updater, config, begin })
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap_or((line, ""));
        let mut command = self.updater.command(name);
        command.args(flags.split_whitespace());
        command
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        stdout_of(&mut self.command(line))
    }

    #[track_caller]
    fn rows(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.text(&format!("{line} --json"))).unwrap()
    }
}

fn figure(value: &Value, pointer: &str) -> f64 {
    value.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{pointer} of {value}"))
}

#[test]
fn a_receipt_says_now_what_the_books_will_say_later() {
    let Some(mut site) = Site::new() else { return };
    const ENERGY: &str = "/total_cpu_energy_usage_kwh/total";
    let [unbooked, running] = ["job 5_7", "job 2"].map(|line| site.rows(line).remove(0));
    let planned = site.cluster.jobs().iter().find(|job| job.id == 6).unwrap();
    assert_near(
        "energy",
        figure(&unbooked, ENERGY) * 3.6e6 / PUE,
        whole_nodes_joules(planned),
        0.01,
    );
    assert_eq!(
        [&unbooked["live"], &unbooked["complete"], &unbooked["settled"]],
        [true, true, false]
    );
    assert_has(&site.text("job 5_7"), &["Job 5_7", "Provisional: read live", "EUR", "CO2e"]);
    assert_has(&site.text("explain 5_7"), &["Job 5_7", "not settled", "node00002"]);
    assert_has(&site.text("job 2"), &["RUNNING", "Provisional: the job is still running"]);
    for point in running["power"].as_array().unwrap() {
        assert_near("power", figure(point, "/host_watts"), node_watts(64.0), 0.02);
        assert_eq!([&point["intensity_gms_per_kwh"], &point["price_per_kwh"]], [200.0, 0.5]);
    }
    // The id is another user's by now, which only the counters and the scheduler know.
    let users = site.rows("job 1").into_iter().map(|run| run["username"].clone());
    assert_eq!(Vec::from_iter(users), ["user1", "later"]);
    let first = site.text("job 1 --user user1");
    assert_has(&first, &["Asked for 64 cores, and kept 8 busy", "▅▅▅", "███", r"\u{1b}[2J"]);
    assert!(!first.contains("Provisional") && first.lines().count() <= 24, "{first}");
    assert_has(&error_of(&mut site.command("job 99")), &["there is no job \"99\""]);

    site.cluster.slurm.set_down(true);
    assert_has(&site.text("job 2"), &["The scheduler did not answer"]);
    site.cluster.slurm.set_down(false);
    site.updater.update(site.begin + 60 * MINUTE).unwrap();
    for (live, id) in [(unbooked, "6"), (running, "2")] {
        let booked = site.rows(&format!("jobs -j {id}")).remove(0);
        for pointer in
            [ENERGY, "/emissions_gms", "/total_cost/electricity", "/avg_cpu_usage/global"]
        {
            assert_near(pointer, figure(&live, pointer), figure(&booked, pointer), 1e-4);
        }
    }

    let folder = TempDir::new().unwrap();
    let series = |site: &Site| {
        stdout_of(site.command("jobs -j 5_7 --ts --ts.out-dir").arg(folder.path()));
        let listed = fs::read_to_string(folder.path().join("metadata.json")).unwrap();
        let listed: Value = serde_json::from_str(&listed).unwrap();
        let csv =
            fs::read_to_string(folder.path().join(listed[0]["file"].as_str().unwrap())).unwrap();
        let cell = |row: &str, at| row.split(',').nth(at).unwrap().parse::<f64>().unwrap();
        let joules: f64 = csv.lines().skip(1).map(|row| cell(row, 2) * cell(row, 3)).sum();
        assert_near("the series' sum", joules, node_watts(64.0) * 1200.0, 0.01);
        csv.lines().count() - 1
    };
    assert!(series(&site) >= 80);
    site.prometheus.stop();
    assert!(series(&site) <= 3);
    assert_has(&site.text("job 5_7"), &["Power", "on average"]);
    assert_has(&site.text("job 2"), &["The counters could not be read"]);
}

#[test]
fn each_command_prints_the_same_through_a_server_and_without_one() {
    let Some(site) = Site::new() else { return };
    let server = ApiServer::start(&site.updater, &[]);
    let mut server = server.daemon;
    server.wait_until("its first update", || {
        site.text("jobs -nP -o settled -j 5_7") == "yes\n"
            && site.text("jobs -nP -o settled -j 1") == "yes\nyes\n"
    });
    let by_socket = |line: &str| {
        let mut command = binaries::joulebook();
        let socket = site.updater.config_file().with_file_name("api.sock");
        command.args(line.split(' ')).env("JOULEBOOK_SERVER", socket).env("TZ", "UTC");
        command
    };
    let month =
        jiff::Timestamp::from_millisecond(site.begin + 2 * MINUTE).unwrap().strftime("%Y-%m");
    let month_of_task =
        jiff::Timestamp::from_millisecond(site.begin + 5 * MINUTE).unwrap().strftime("%Y-%m");
    for (line, expected) in [
        (
            "jobs -a -X -S now-2hours -s CD -o JobID,User -nP",
            "1|user1\n3_0|user3\n3_1|user4\n5_7|user6\n1|later\n",
        ),
        (
            "jobs -j 3 --format=jobid,jobidraw --csv",
            "\"job\",\"uuid\"\r\n\"3_0\",\"3\"\r\n\"3_1\",\"4\"\r\n",
        ),
        ("jobs --user user1,nobody -o name -n -p", "'=cmd\\u{7c}<b>\\u{1b}[2J|\n"),
        ("jobs -a --account ../etc -o name%9 --html", "<td>=cmd|&lt;b&gt;…</td>"),
        ("jobs -a --name job-4 -N node[00001-00002] -o jobid --markdown", "| 3\\_1 |\n"),
        ("jobs -a -s COMPLETED --group-by state -nP", "COMPLETED|5|0|"),
        ("jobs -a -s CD -N NODE00000.example.org -o jobid,user -nP", "1|user1\n1|later\n"),
        (
            "jobs -a -s CD --group-by cluster,job,name,user,group,project,partition,qos -nP",
            "hpc|4|job-4|user4|",
        ),
        ("jobs -j 3_1 --long", "WORKDIR"),
        ("jobs -j 3_1 -o ALL", "WORKDIR"),
        ("jobs -j 3_1, --noconvert -o CPUTime,CPUTimeRAW -nP", "02:08:00|7680\n"),
        ("jobs -j 3_1 -o AllocTRES -nP", "cpu=64,"),
        (
            "jobs -j 3_1 -o state%3,Timelimit,TimelimitRaw,ReqMem --units=g -P",
            "state|time_limit|time_limit_minutes|memory\nCOMPLETED|",
        ),
        ("jobs -j 99", "no such job"),
        ("jobs -a -s FAILD", "Check the spelling"),
        (&format!("jobs -j 3_1 -m {month_of_task} -o jobid -nP"), "3_1\n"),
        ("job 5_7", "measured by rapl, with a PUE of 1.25"),
        ("jobs -a -s CD --limit 2 -o jobid -nP", "5_7\n1\n"),
        ("usage -S yesterday -E tomorrow -s CD --by user -nP", "later|1|"),
        (
            "top jobs --by waste -S yesterday -E tomorrow -s CD --limit 1 --csv",
            "\"hpc\",\"1\",\"'=cmd|",
        ),
        ("usage -S yesterday -E tomorrow -s CD --by jobs -nP", "hpc|3_1|job-4|user4|"),
        ("explain 3_1", "node00002"),
        ("statement", "No month is closed"),
        ("statement --csv", "\"statement\",\"month\","),
        (&format!("report --month {month} --project ../etc"), "Carbon intensity: fixed"),
        (&format!("report --month {month} --project ../etc --csv"), "\"draft\","),
    ] {
        let direct = site.text(line);
        assert_has(&direct, &[expected]);
        assert_eq!(stdout_of(&mut by_socket(line)), direct, "{line}");
    }
    assert_has(&stdout_of(&mut by_socket("reconcile --by node")), &["node00002", "METERED"]);
    for line in ["jobs -j ", "jobs -u ,", "usage -A ", "top -M ", "report -m this --project "] {
        assert_has(&error_of(&mut by_socket(line)), &["to choose by is empty"]);
    }
    for (line, words) in [
        ("jobs -j 1,3_1.0", "3_1.0 is a step"),
        ("job 77.batch", "ask for 77"),
        ("close --month this --first", "is not over"),
        ("jobs -T", "usage --by job"),
        ("jobs -S now+1hour", "has not come"),
        ("jobs -a -M hcp", "the books have hpc"),
    ] {
        assert_has(&error_of(&mut site.command(line)), &[words]);
    }
    // The server writes the first, and the command the second, since it picks the rows itself.
    for columns in ["", "-l ", "-n -o name,start,cust_x "] {
        let line = format!("jobs -a -s CD {columns}--csv");
        let copied = stdout_of(by_socket(&line).env("TZ", "Asia/Kolkata"));
        let picking = format!("{line} --where cluster=hpc");
        assert_eq!(copied, stdout_of(by_socket(&picking).env("TZ", "Asia/Kolkata")));
        assert_has(&copied, &[r#""'=cmd|<b>\u{1b}[2J""#]);
    }
    let elsewhere = |line: &str| stdout_of(by_socket(line).env("TZ", "Pacific/Kiritimati"));
    let line = format!("usage --month {month} --step hour -s CD --csv");
    assert_eq!(elsewhere(&line), site.text(&line));
    let line = format!("jobs -a -m {month} -s CD -o jobid -nP");
    assert_eq!(elsewhere(&line), site.text(&line));
    let busy = site.text("jobs -j 1 -u user1 -o TotalCPU -nP");
    assert!(("01:18:00".."01:22:00").contains(&busy.trim()), "8 cores for 10 minutes: {busy}");
    assert_has(&error_of(&mut by_socket("jobs -o enrgy")), &["the nearest is energy"]);

    let folder = TempDir::new().unwrap();
    let written =
        stdout_of(by_socket(&format!("report --month {month} --out-dir")).arg(folder.path()));
    let file = folder.path().join(format!("{month}.site.%2E%2E%2Fetc.txt"));
    assert_has(&fs::read_to_string(&file).unwrap(), &["Draft statement: ../etc"]);
    assert_eq!(written.lines().count(), folder.path().read_dir().unwrap().count());

    for line in [
        "jobs -a --json",
        "usage",
        "top --json",
        "job 2",
        "explain 2",
        "reconcile",
        "statement",
        "completions bash",
    ] {
        let (reader, closed_pipe) = std::io::pipe().unwrap();
        drop(reader);
        let output = by_socket(line).stdout(closed_pipe).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
    // `script` gives it a terminal.
    for (no_color, is_painted) in [("", true), ("1", false)] {
        let mut terminal = Command::new("script");
        terminal.args(["-qec", &format!("{:?}", site.command("jobs")), "/dev/null"]);
        let screen = stdout_of(terminal.env("TERM", "xterm").env("NO_COLOR", no_color));
        assert_eq!(screen.contains('\u{1b}'), is_painted, "{screen:?}");
    }
    drop(server);
    assert_has(&error_of(&mut by_socket("jobs")), &["no server answers at", "api.sock"]);
}

#[test]
fn check_names_secrets_that_others_can_read_and_a_team_that_cannot_be_read() {
    let Some(mut site) = Site::new() else { return };
    // Prometheus knows no teams.
    let grafana =
        json!({"url": site.prometheus.url(), "teams_ids": [7], "bearer_token": "hush-hush"});
    site.config["server"]["admin"] = json!({"grafana": grafana});
    site.updater.configure(&site.config);
    let file = site.updater.config_file();
    fs::set_permissions(file.parent().unwrap(), fs::Permissions::from_mode(0o755)).unwrap();
    for (mode, is_open) in [(0o644, true), (0o640, false)] {
        fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
        let said = site.text("check --offline");
        assert_eq!(said.contains("secrets (server.admin.grafana.bearer_token)"), is_open, "{said}");
        assert!(!said.contains("hush"));
    }
    let said = String::from_utf8(site.command("check").output().unwrap().stdout).unwrap();
    assert_has(&said, &["FAILED Grafana's team 7"]);
}
