//! Logins, versions, pages and names.

use serde_json::{Value, json};

use super::stand_in::{SECRET, StandIn};
use crate::grid::tests::server::reply;
use crate::sources::open;

fn credential(id: &str, secret: &str) -> Value {
    json!({"methods": "application_credential", "application_credential": {"id": id, "secret": secret}})
}

#[test]
fn every_shape_of_login_reaches_all_projects() {
    let nova = StandIn::start();
    nova.cloud().boot("vm", 1);
    let mut books = nova.books();
    let password = books.extra_config()["auth"].clone();
    books.write("secret", &format!("\u{feff}{SECRET}\r\n"));
    let from_file = json!({"methods": ["password"], "password": {"user": {"name": "admin", "password_file": "secret"}}});
    let scope = json!({"project": {"id": "p2"}});
    for auth in [
        password.clone(),
        json!({"identity": password}),
        json!({"identity": from_file, "scope": scope}),
        credential("abc", SECRET),
        json!({"identity": credential("abc", SECRET), "scope": scope}),
    ] {
        books.extra_config()["auth"] = auth;
        let found = "logged in as admin in operations; servers: 1, projects: 2, users: 3";
        assert_eq!(books.check().as_deref(), Ok(found));
    }
    books.extra_config()["api_service_endpoints"]["identity"] =
        format!("{}/v3/", nova.server.url).into();
    books.check().unwrap();
}

#[test]
fn a_refusal_names_its_cure_and_no_secret() {
    let nova = StandIn::start();
    let url = json!(nova.server.url);
    let version = json!({"http_headers": {"X-OpenStack-Nova-API-Version": {"values": ["2.200"]}}});
    for (key, value, cure) in [
        ("/extra_config/auth/password/user/password", json!("hunter3"), "401 Unauthorized: check"),
        ("/extra_config/auth", credential("reader", SECRET), "needs the admin role"),
        ("/extra_config/api_service_endpoints/compute", url, "end with the version"),
        ("/web", version, "name a version that it has"),
    ] {
        let mut books = nova.books();
        books.settings["clusters"][0]["web"] = json!({});
        *books.settings["clusters"][0].pointer_mut(key).unwrap() = value;
        for error in [books.check().unwrap_err(), books.try_update(1).unwrap_err()] {
            assert!(error.contains(cure), "{error}");
            assert!(!error.contains("hunter") && !error.contains("gAAAA"), "{error}");
        }
        assert!(!format!("{:?}", books.config()).contains("hunter"));
    }
}

#[test]
fn a_token_is_kept_until_it_is_about_to_expire_or_is_refused() {
    let nova = StandIn::start();
    let mut books = nova.books();
    books.extra_config()["auth"] = credential("abc", SECRET);
    let mut source = open(&books.config().clusters[0]).unwrap();
    let mut logins = || source.check().map(|_| nova.cloud().logins).unwrap();
    assert_eq!([logins(), logins()], [1, 1]);
    nova.cloud().tokens.clear();
    assert_eq!(logins(), 2);
    nova.cloud().tokens.clear();
    nova.cloud().token_seconds = 0;
    assert!(logins() < logins());
}

#[test]
fn every_page_is_read_under_any_version() {
    let nova = StandIn::start();
    (1..=4).for_each(|minute| _ = nova.cloud().boot(&format!("vm{minute}"), minute));
    for version in [None, Some("2.12"), Some("latest")] {
        let mut books = nova.books();
        let headers = version.map(|it| json!({"X-OpenStack-Nova-API-Version": {"values": [it]}}));
        books.settings["clusters"][0]["web"] = json!({"http_headers": headers});
        books.update(10);
        let held =
            books.units().into_iter().map(|unit| (unit.allocation.cpus, unit.allocation.mem));
        assert_eq!(Vec::from_iter(held), [(2, 2 << 30); 4]);
        let requests = nova.server.requests();
        let asks_for_flavors = requests.iter().any(|request| request.path.contains("flavors"));
        assert_eq!(asks_for_flavors, version == Some("2.12"));
    }
}

#[test]
fn a_broken_reply_ends_no_run_and_a_bad_record_spoils_no_other() {
    let nova = StandIn::start();
    let mut books = nova.books();
    books.extra_config()["auth"] = credential("abc", SECRET);
    nova.cloud().boot("a", 1);
    nova.cloud().boot("b", 2);
    books.update(5);
    nova.cloud().act("a", "stop", 6);
    nova.server.fail(1, reply(503, "<html>"));
    assert!(books.try_update(100).unwrap_err().contains("503"));
    nova.cloud().get("b")["created"] = "yesterday".into();
    nova.cloud().servers.push(json!({"id": "stub", "status": "UNKNOWN"}));
    books.update(200);
    assert_eq!(books.runs(), ["a 1..6 SHUTOFF node1", "b 2.. ACTIVE node1"]);
}

#[test]
fn members_share_a_projects_servers_and_namesakes_do_not() {
    let nova = StandIn::start();
    let mut cloud = nova.cloud();
    cloud.assign("alice", "physics", "lab");
    cloud.assign("alice@lab", "chemistry", "default");
    cloud.assign("left", "physics", "default");
    cloud.assign("carol", "physics", "lab");
    cloud.boot("ours", 1);
    let theirs = cloud.boot("theirs", 2);
    (theirs["user_id"], theirs["tenant_id"]) = ("alice-lab".into(), "physics-lab".into());
    cloud.boot("visitors", 3)["user_id"] = "guest".into();
    cloud.boot("orphan", 4)["tenant_id"] = "gone".into();
    drop(cloud);
    let mut books = nova.books();
    books.update(10);
    let expected =
        ["alice physics", "alice-lab physics@lab", "guest@visitors physics", "alice gone"];
    assert_eq!(books.owners(), expected);
    assert_eq!(books.seen_by("bob"), ["ours", "visitors"]);
    assert_eq!(books.seen_by("carol@lab"), ["theirs"]);
    assert_eq!(books.seen_by("guest@visitors"), ["visitors"], "one's own take no role");
    assert_eq!(books.totals_seen_by("guest@visitors"), ["guest@visitors physics"]);
    for stranger in ["eve", "carol", "alice@lab", "left"] {
        assert_eq!(books.seen_by(stranger), [""; 0], "{stranger}");
    }

    books.extra_config()["default_domain"] = "lab".into();
    books.update(100);
    let lab = "alice~alice-la physics~physics-";
    assert_eq!(books.owners()[..2], ["alice@default physics@default", lab]);
    nova.cloud().assignments.clear();
    books.update(200);
    assert_eq!(books.owners()[1], lab, "a deleted owner keeps its name");
    assert_eq!(books.seen_by("carol"), [""; 0]);
}

#[test]
fn who_takes_a_deleted_ones_name_sees_nothing_of_that_ones() {
    let nova = StandIn::start();
    let books = nova.books();
    nova.cloud().boot("old", 1);
    nova.cloud().act("old", "delete", 2);
    books.update(10);
    assert_eq!([books.seen_by("alice"), books.seen_by("bob")], [["old"]; 2]);
    assert_eq!(books.totals_seen_by("alice"), ["alice physics"]);

    nova.cloud().assignments.clear();
    books.update(20);
    assert_eq!(books.seen_by("alice"), [""; 0], "a namesake need have no role");

    for user in ["alice", "bob"] {
        let mut cloud = nova.cloud();
        cloud.assign(user, "physics", "default");
        let assignment = cloud.assignments.last_mut().unwrap();
        assignment["scope"]["project"]["id"] = "p2".into();
        if user == "alice" {
            assignment["user"]["id"] = "u2".into();
        }
    }
    books.update(30);
    assert_eq!([books.seen_by("alice"), books.seen_by("bob")], [[""; 0]; 2]);

    let mut cloud = nova.cloud();
    let new = cloud.boot("new", 31);
    (new["user_id"], new["tenant_id"]) = ("u2".into(), "p2".into());
    cloud.act("new", "delete", 32);
    drop(cloud);
    books.update(40);
    assert_eq!(books.owners(), ["alice physics", "alice~u2 physics~p2"]);
    assert_eq!([books.seen_by("alice"), books.seen_by("bob")], [["new"]; 2]);
    assert_eq!(books.totals_seen_by("alice"), ["alice~u2 physics~p2"]);
}
