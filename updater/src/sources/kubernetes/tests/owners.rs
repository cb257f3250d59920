//! Who we are to the server, and whose the pods are.

use serde_json::{Value, json};

use super::{StandIn, TOKEN, finished, namespace, pod};
use crate::sources::open;
use crate::sources::test_books::TestBooks;

fn claiming(uid: &str, user: &str, project: &str) -> Value {
    let mut pod = pod(uid, 0);
    pod["metadata"]["annotations"] = json!({"ceems.io/created-by": user, "lab/project": project});
    pod
}

/// alice and bob are in physics, whose pods may be billed to fusion. eve is in chemistry.
fn cluster() -> (StandIn, TestBooks) {
    let api = StandIn::start();
    let subjects = [("User", "alice"), ("Group", "eve"), ("ServiceAccount", "robot")];
    let subjects = subjects.map(|(kind, name)| json!({"kind": kind, "name": name}));
    api.state().bindings = vec![
        json!({"metadata": {"namespace": "physics"}, "subjects": subjects}),
        json!({"metadata": {"namespace": "physics"}}),
    ];
    let allowed = json!({"lab/project": "plasma, fusion"});
    api.state().namespaces[0]["metadata"]["annotations"] = allowed;
    api.put(claiming("a", "alice", ""));
    api.put(claiming("b", "bob", "fusion"));
    api.put(claiming("c", "eve", "chemistry"));
    api.put(claiming("d", "system:serviceaccount:kube-system:job-controller", ""));
    let mut books = api.books();
    books.write("users.yaml", "\u{feff}users:\r\n  physics: bob\r\n\r\n  chemistry: [eve]\r\n");
    books.extra_config()["project_annotations"] = json!(["lab/project"]);
    (api, books)
}

#[test]
fn an_author_cannot_bill_or_show_a_pod_to_a_stranger() {
    let (api, books) = cluster();
    books.update(1);
    let expected = ["alice physics", "bob fusion", "physics:svc physics", "physics:svc physics"];
    assert_eq!(books.owners(), expected);
    assert_eq!(books.seen_by("alice"), ["a", "b", "c", "d"]);
    assert_eq!([books.seen_by("eve"), books.seen_by("robot")], [[""; 0]; 2]);

    api.put(claiming("a", "bob", "fusion"));
    books.update(2);
    assert_eq!(books.owners(), expected, "the first owner stays");

    let mut later = namespace("later", 3);
    later["metadata"]["name"] = "fusion".into();
    api.state().namespaces.push(later);
    books.write("users.yaml", "users: {fusion: eve}");
    books.update(4);
    assert_eq!(books.seen_by("eve"), [""; 0], "a new namespace is not the project of its name");
}

#[test]
fn a_namespace_that_is_made_again_is_another_project() {
    for (inherited, is_seen_before) in [(false, true), (false, false), (true, true)] {
        let api = StandIn::start();
        let mut books = api.books();
        books.extra_config()["inherited_names"] =
            json!(Vec::from_iter(inherited.then_some("physics")));
        let make = |uid, minute, member: &str| {
            let subjects = json!([{"kind": "User", "name": member}]);
            let mut state = api.state();
            state.bindings =
                vec![json!({"metadata": {"namespace": "physics"}, "subjects": subjects})];
            state.namespaces = vec![namespace(uid, minute)];
        };
        make("first", 0, "alice");
        books.update(1);
        api.put(pod("old", 2));
        if is_seen_before {
            books.update(3);
            assert_eq!(books.seen_by("alice"), ["old"]);
        }
        api.delete(finished(pod("old", 2), 4));
        make("0123456789", 5, "eve");
        books.update(6);
        assert_eq!(books.seen_by("eve").len(), usize::from(inherited), "before it has a pod");
        api.put(pod("new", 7));
        books.update(8);
        let new = if inherited { "physics" } else { "physics~01234567" };
        assert_eq!(books.owners(), ["physics:svc physics", &format!("{new}:svc {new}")]);
        assert_eq!(books.seen_by("eve"), ["old", "new"][usize::from(!inherited)..]);

        make("0123456799", 9, "mallory");
        books.update(10);
        assert_eq!(books.seen_by("mallory").len(), if inherited { 2 } else { 0 });
    }
}

#[test]
fn pods_are_booked_without_the_right_to_list_namespaces() {
    let api = StandIn::start();
    let books = api.books();
    books.write("users.yaml", "users: {physics: alice}");
    for (minute, (uid, is_hidden)) in (1..).zip([("a", true), ("b", false), ("c", true)]) {
        api.state().hides_namespaces = is_hidden;
        api.put(pod(uid, minute));
        books.update(minute + 1);
        assert_eq!(books.seen_by("alice").len() as i64, minute);
        assert_eq!(books.check().unwrap().contains("right to list namespaces"), is_hidden);
    }
    assert_eq!(books.owners(), ["physics:svc physics"; 3]);
}

#[test]
fn annotations_that_a_webhook_guards_are_believed() {
    let (_api, mut books) = cluster();
    books.extra_config()["trust_annotations"] = true.into();
    books.update(1);
    assert_eq!(books.owners()[2..], ["eve chemistry", "physics:svc physics"]);
}

#[test]
fn a_token_file_is_read_anew_and_no_token_is_printed() {
    let api = StandIn::start();
    let books = api.books();
    books.write("kubeconfig", &api.kubeconfig("tokenFile: token"));
    books.write("token", "hunter1");
    let mut source = open(&books.config().clusters[0]).unwrap();
    let error = format!("{:#}", source.check().unwrap_err());
    assert!(error.contains("has expired") && !error.contains("hunter"), "{error}");
    books.write("token", &format!("{TOKEN}\n"));
    assert!(source.check().unwrap().contains("can be watched"));
}

#[test]
fn a_kubeconfig_that_cannot_work_says_why() {
    let api = StandIn::start();
    let books = api.books();
    for (text, cause) in [
        (api.kubeconfig("exec: {command: login, args: [hunter2]}"), "are not run"),
        (api.kubeconfig("client-key-data: hunter2!"), "base64"),
        (api.kubeconfig("token: [hunter2]"), "a single value"),
        (api.kubeconfig("").replace("context: ours", "context: ourz"), "no context \"ourz\""),
        (api.kubeconfig("").replace("http://", "me:hunter2@"), "server: expected an address"),
    ] {
        books.write("kubeconfig", &text);
        let error = books.check().unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
}
