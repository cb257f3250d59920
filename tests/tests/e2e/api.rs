//! The REST API, through the real server.

use std::process::Command;
use std::thread;

use jiff::Timestamp;
use joulebook::sources::Run;
use joulebook::store::Store;
use joulebook_common::energy::Microjoules;
use joulebook_tests::api::{ApiServer, TOKEN};
use joulebook_tests::net::{self, free_address};
use joulebook_tests::process::{Daemon, is_installed, stdout_of};
use joulebook_tests::slurm_lab::{SlurmLab, User};
use joulebook_tests::updater::Updater;
use joulebook_tests::{cannot_run, wait_for, wait_until};
use serde_json::{Value, json};

const RUNS: usize = 300;

/// Ann's runs of the last hour. The admin is `boss`.
fn updater(web: Value) -> Updater {
    let now = Timestamp::now().as_millisecond();
    let mut config = Updater::config(now - 3_600_000, "http://127.0.0.1:1", &[]);
    config["clusters"] =
        json!([{"id": "hpc", "manager": "local", "extra_config": {"accounting_path": "none"}}]);
    config["updaters"] = json!([]);
    (config["server"]["admin"], config["server"]["web"]) = (json!({"users": ["boss"]}), web);
    let updater = Updater::with_config(&config);
    updater.update(now).unwrap();
    let time = |ago| Timestamp::from_millisecond(now - ago).unwrap();
    let run = |id: usize| Run {
        id: id.to_string(),
        user: "ann".into(),
        start: time(120_000),
        end: Some(time(60_000)),
        energy: Some(Microjoules(1 << 32)),
        ..Run::default()
    };
    let store = Store::open(updater.database().parent().unwrap()).unwrap();
    store.write(|writer| writer.put_runs(1, &Vec::from_iter((0..RUNS).map(run)))).unwrap();
    updater
}

#[test]
fn by_default_a_header_proves_nothing() {
    let (updater, address) = (updater(json!({"socket": "none"})), free_address());
    let _server =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={address}")));
    let request = || net::client().get(format!("http://{address}/api/v1/units/admin"));
    let claim = || request().header("X-Grafana-User", "boss").basic_auth("any", Some("thing"));
    let refusal = wait_for("an answer", || claim().send().ok());
    assert_eq!(refusal.status(), 401);
    assert!(refusal.text().unwrap().contains("--web.config.file"));
}

#[test]
fn flags_win_over_keys_and_no_token_is_logged() {
    let keys =
        json!({"socket": "none", "route_prefix": "/key", "max_query": "1h", "requests_limit": 1});
    let flags = [
        "--web.route-prefix=flag/",
        "--query.max-period=2d",
        "--web.max-requests=4",
        "--web.user-header-name=X-Remote-User",
        "--web.compression",
        "--log.level=debug",
    ];
    let updater = updater(keys);
    let server = ApiServer::start(&updater, &flags);
    let ask = |path| server.request("boss", path).header("X-Remote-User", "ann").send().unwrap();
    let units: Value = ask("/flag/api/v1/units").json().unwrap();
    assert_eq!(units["data"].as_array().unwrap().len(), RUNS);
    let paths = [
        "/flag/api/v1/units?from=0&to=200000",
        "/flag/api/v1/units/admin",
        "/key/",
        "/flag/",
        "/flag/health",
    ];
    assert_eq!(paths.map(|path| ask(path).status().as_u16()), [400, 403, 404, 429, 200]);
    let guess =
        net::client().get(server.url("/flag/api/v1/units")).bearer_auth(format!("{TOKEN}2"));
    let refusal = guess.send().unwrap();
    assert_eq!(refusal.status(), 401);
    assert!(!(refusal.text().unwrap() + &server.daemon.log()).contains(TOKEN));
}

#[test]
fn two_hundred_clients_at_once_are_all_answered() {
    let updater = updater(json!({"socket": "none"}));
    let server = ApiServer::start(&updater, &[]);
    thread::scope(|scope| {
        for _ in 0..200 {
            scope.spawn(|| {
                let page: Value = server.get("ann", "/api/v1/units?limit=5").json().unwrap();
                assert_eq!(page["data"][4]["uuid"], (RUNS - 5).to_string());
            });
        }
    });
}

#[test]
fn schemathesis_finds_no_fault() {
    if !is_installed("schemathesis") {
        return cannot_run("schemathesis is not installed");
    }
    let updater = updater(json!({"socket": "none"}));
    let server = ApiServer::start(&updater, &[]);
    let mut command = Command::new("schemathesis");
    command.current_dir(updater.config_file().parent().unwrap()).env("NO_PROXY", "*");
    command.args(["run", &server.url("/api/v1/openapi.json"), "--header=X-Grafana-User: boss"]);
    command.arg(format!("--header=Authorization: Bearer {TOKEN}"));
    command.args([
        "--phases=fuzzing",
        "--max-examples=20",
        "--seed=6",
        "--suppress-health-check=all",
    ]);
    // No schema says that `from` precedes `to`, and CEEMS's clients send unknown and empty parameters.
    command.arg("--exclude-checks=positive_data_acceptance,negative_data_rejection");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn slurms_users_are_known_by_the_socket_and_by_munge_and_coordinators_see_sub_accounts() {
    let Some(lab) = SlurmLab::enter() else { return };
    lab.run("sacctmgr --immediate add account optics parent=physics");
    lab.run("sacctmgr --immediate add user alice account=optics");
    lab.run("sacctmgr --immediate add coordinator account=physics names=bob");
    wait_until("slurmctld to know the account", || {
        lab.run("scontrol show assoc_mgr flags=assoc").contains("Account=optics UserName=alice")
    });
    for (user, name, account) in
        [(User::Alice, "a1", "optics"), (User::Alice, "a2", "chem"), (User::Bob, "b", "chem")]
    {
        lab.sbatch(user, name, &["--account", account], "true");
    }
    // Jobs this short are over before slurmdbd has heard of them at all.
    wait_until("slurmdbd to hear of every end", || {
        lab.run("sacct --allusers -X --format=State").matches("COMPLETED").count() == 3
    });
    let begin = Timestamp::now().as_millisecond() - 3_600_000;
    let mut config = Updater::config(begin, "http://127.0.0.1:1", &[]);
    (config["clusters"], config["updaters"]) =
        (json!([{"id": "lab", "manager": "slurm"}]), json!([]));
    config["server"]["web"] = json!({});
    let updater = Updater::with_config(&config);
    // `sacct` trails `squeue` by seconds.
    wait_until("the three jobs have ended in the books", || {
        stdout_of(&mut updater.command("update"));
        updater.jobs().iter().filter(|job| job["state"] == "COMPLETED").count() == 3
    });
    let server = ApiServer::start(&updater, &[]);

    let target = "/api/v1/units?scope=all&field=name";
    let names = |reply: String| match serde_json::from_str::<Value>(&reply) {
        Ok(json) if json["status"] == "success" => {
            let units = json["data"].as_array().into_iter().flatten();
            Vec::from_iter(units.filter_map(|unit| unit["name"].as_str())).join(" ")
        }
        _ => reply,
    };
    let by_socket = |user: User, header: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-qs",
            "--unix-socket",
            "/run/joulebook/joulebook.sock",
            "--noproxy",
            "*",
            "-H",
            header,
        ]);
        names(stdout_of(user.runs(&mut curl).arg(format!("http://localhost{target}"))))
    };
    assert_eq!([User::Alice, User::Bob].map(|user| by_socket(user, "A: b")), ["a1 a2", "a1 b"]);
    assert!(by_socket(User::Bob, "X-Grafana-User: alice").contains("cannot ask as another user"));

    let with = |authorization: &str| {
        let request = net::client().get(server.url(target)).header("Authorization", authorization);
        names(request.send().unwrap().text().unwrap())
    };
    let munge = |user: User, payload| {
        format!(
            "MUNGE {}",
            stdout_of(user.runs(Command::new("munge").args(["-s", payload]))).trim()
        )
    };
    let alices = munge(User::Alice, "joulebook");
    assert_eq!(with(&alices), "a1 a2");
    assert!(with(&alices).contains("Replayed"));
    assert!(with(&munge(User::Alice, "slurm")).contains("was not made by"));
    assert!(with("MUNGE MUNGE:AAAA:").contains("is refused"));
    // Root on another host is no admin.
    assert_eq!(with(joulebook::access::munge::authorization(None).unwrap().expose()), "");

    drop(server);
    lab.run("sacctmgr --immediate remove coordinator account=physics names=bob");
    stdout_of(&mut updater.command("update"));
    let _server = ApiServer::start(&updater, &[]);
    assert_eq!(by_socket(User::Bob, "A: b"), "b");
}
