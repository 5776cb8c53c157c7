use std::{cell::Cell, collections::BTreeMap, path::PathBuf};

use fs_err as fs;
use kimg_model::{formats::image::Layers, values::digest::Digest};
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::TempDir;

use super::{served::Served, snapshot::*, *};
use crate::{
    containerd::{
        Containerd,
        snapshot_api::{Labels, Mount, Usage},
    },
    system::threads,
};

/// A store, and one baked image. Each of its layers has a file `name` with the layer's height.
struct Node {
    folder: TempDir,
    layers: Layers,
    /// Counts the upgrades.
    os: Cell<u8>,
}

impl Node {
    fn with_layers(count: usize) -> Self {
        let layers = Layers((0..count).map(|height| Digest::of(height.to_string())).collect());
        let node = Self { folder: TempDir::new().unwrap(), layers, os: Cell::new(0) };
        node.serve(true);
        for (height, folder) in node.layers.folders().iter().enumerate() {
            fs::create_dir_all(node.path("baked").join(folder)).unwrap();
            fs::write(node.path("baked").join(folder).join("name"), height.to_string()).unwrap();
        }
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn store(&self) -> Store {
        let sources = Sources { root_layers: self.path("baked"), mounts: self.path("mounts"), served: self.served() };
        Store::new(&self.path("store"), sources)
    }

    fn serve(&self, has_image: bool) {
        let stacks = has_image.then(|| self.layers.clone()).into_iter().collect();
        Served { stacks, ..Served::default() }.save(&self.served()).unwrap();
    }

    fn served(&self) -> PathBuf {
        self.path(&format!("served-{}", self.os.get()))
    }

    fn upgrade(&self, has_image: bool) -> Store {
        self.os.update(|os| os + 1);
        self.serve(has_image);
        self.store().clean_up().unwrap();
        self.store()
    }

    fn baked(&self) -> String {
        format!("k8s.io/2/{}", self.layers.chain_ids().pop().unwrap())
    }

    fn stored_folders(&self) -> usize {
        ["store/layers", "store/trash"].map(|it| fs::read_dir(self.path(it)).map_or(0, Iterator::count)).iter().sum()
    }
}

fn prepare(store: &Store, name: &str, parent: Option<&str>) -> Mount {
    store.create(name, Kind::Active, parent, &Labels::new()).unwrap().unwrap()
}

fn option<'a>(mount: &'a Mount, name: &str) -> Option<&'a str> {
    mount.options.iter().find_map(|option| option.strip_prefix(name))
}

fn lower_folders(mount: &Mount) -> Vec<&Path> {
    option(mount, "lowerdir=").into_iter().flat_map(|all| all.split(':')).map(Path::new).collect()
}

fn lower_names(mount: &Mount) -> Vec<String> {
    lower_folders(mount).iter().map(|folder| fs::read_to_string(folder.join("name")).unwrap()).collect()
}

fn write_name(mount: &Mount, name: &str) {
    fs::write(Path::new(option(mount, "upperdir=").unwrap_or(&mount.source)).join("name"), name).unwrap();
}

#[test]
fn a_container_of_a_baked_image_gets_the_layers_where_they_are() {
    let node = Node::with_layers(3);
    let mount = prepare(&node.store(), "k8s.io/3/container", Some(&node.baked()));
    assert_eq!(lower_names(&mount), ["2", "1", "0"]);
    assert!(lower_folders(&mount).iter().all(|folder| folder.canonicalize().unwrap().starts_with(node.path("baked"))));
    assert_eq!(node.stored_folders(), 1);
    assert_eq!(node.store().mount("k8s.io/3/container").unwrap(), mount, "a restart changes nothing");
}

#[test]
fn an_image_that_is_built_on_a_baked_one_does_not_need_it_afterwards() {
    for key in ["k8s.io/3/extract-1 sha256:1", "k8s.io/3/by-hand"] {
        let node = Node::with_layers(2);
        let store = node.store();
        write_name(&prepare(&store, key, Some(&node.baked())), "pulled");
        assert_eq!(node.stored_folders(), if key.contains("extract") { 3 } else { 1 });
        store.commit("k8s.io/4/pulled", key).unwrap();
        fs::remove_dir_all(node.path("baked")).unwrap();
        let store = node.upgrade(false);
        assert_eq!(lower_names(&prepare(&store, "k8s.io/6/extract-2", Some(&node.baked()))), ["1", "0"]);
        assert_eq!(lower_names(&prepare(&store, "k8s.io/5/container", Some("k8s.io/4/pulled"))), ["pulled", "1", "0"]);
        store.commit("k8s.io/7/later", "k8s.io/6/extract-2").and_then(|()| store.remove("k8s.io/4/pulled")).unwrap();
        assert_eq!(store.kind(&node.baked()).unwrap(), Kind::Committed);
    }
}

#[test]
fn a_copy_for_the_next_os_stays_until_it_is_baked_again_and_no_container_needs_it() {
    let node = Node::with_layers(2);
    let store = node.store();
    store.create("k8s.io/3/kimg-copy-1", Kind::View, Some(&node.baked()), &Labels::new()).unwrap();
    store.clean_up().unwrap();
    let store = node.upgrade(false);
    let mount = prepare(&store, "k8s.io/4/container", Some(&node.baked()));
    assert!(lower_folders(&mount).iter().all(|folder| folder.starts_with(node.path("store/layers"))));
    let store = node.upgrade(true);
    assert_eq!(lower_names(&mount), ["1", "0"]);
    store.remove("k8s.io/4/container").and_then(|()| store.clean_up()).unwrap();
    assert_eq!(node.stored_folders(), 0);
}

#[test]
fn a_pull_may_build_on_any_baked_layer_and_a_failed_copy_leaves_nothing() {
    let node = Node::with_layers(4);
    let (store, parent) = (node.store(), format!("k8s.io/1/{}", node.layers.chain_ids()[1]));
    fs::remove_dir_all(node.path("baked").join(&node.layers.folders()[2])).unwrap();
    assert!(store.create("extract-1", Kind::Active, Some(&node.baked()), &Labels::new()).is_err());
    assert_eq!((node.stored_folders(), store.list().unwrap().len()), (0, 0));
    assert_eq!(lower_names(&prepare(&store, "extract-2", Some(&parent))), ["1", "0"]);
}

#[test]
fn a_user_namespace_and_a_view_show_in_the_mount() {
    let labels = [("uid", "1:7:1,0:65536:1"), ("gid", "0:131072:65536")]
        .map(|(kind, ranges)| (format!("containerd.io/snapshot/{kind}mapping"), ranges.to_owned()));
    let mapping = || IdMapping::from_labels(&labels.clone().into());
    assert_eq!(mapping().unwrap().root(), Some((65536, 131_072)));

    let mount = |kind, folders: &[&str], id_mapping| {
        let below = Stack { is_baked: true, folders: folders.iter().map(ToString::to_string).collect() };
        let snapshot =
            Snapshot { name: String::new(), kind, folder: "own".to_owned(), below, id_mapping, baked_parent: None };
        let places = Places { stored: "/s".into(), baked: "/b".into(), volumes: "/v".into() };
        let Mount { kind, source, options } = snapshot.mount(&places, &places.lower(&snapshot.below));
        format!("{kind} {source} {}", options.join(" "))
    };
    assert_eq!(
        mount(Kind::Active, &["a"], mapping()),
        "overlay overlay uidmap=1:7:1,0:65536:1 gidmap=0:131072:65536 workdir=/s/own/work upperdir=/s/own/fs lowerdir=/b/a index=off"
    );
    assert_eq!(mount(Kind::View, &["a"], None), "bind /b/a ro rbind");
    assert_eq!(mount(Kind::View, &["a", "b"], None), "overlay overlay lowerdir=/b/b:/b/a index=off");
    assert_eq!(mount(Kind::Active, &[], None), "bind /s/own/fs rw rbind");
}

#[test]
fn usage_counts_a_linked_file_once_and_a_baked_image_not_at_all() {
    let node = Node::with_layers(1);
    let store = node.store();
    let files = PathBuf::from(prepare(&store, "own", None).source);
    fs::write(files.join("one"), vec![1; 1 << 20]).unwrap();
    fs::hard_link(files.join("one"), files.join("two")).unwrap();
    fs::os::unix::fs::symlink("/usr", files.join("link")).unwrap();
    let Usage { bytes, inodes } = store.usage("own").unwrap();
    assert_eq!((bytes >> 20, inodes), (1, 3));
    assert_eq!(store.usage(&node.baked()).unwrap(), Usage::default());
}

#[test]
fn calls_over_a_socket_get_answers_and_grpcs_status_codes() {
    kimg_model::formats::pki::tls_provider().install_default().ok();
    let node = Node::with_layers(1);
    let (listener, store) = (UnixListener::bind(node.path("socket")).unwrap(), node.store());
    threads::start(Box::new(|| serve_store(listener, store)));
    let client = Containerd::connect_to(&node.path("socket")).unwrap();
    let request = |key: &str, other: &str| Request { key: key.into(), other: other.into(), ..Request::default() };
    let call = |method: &str, key: &str, other: &str| {
        client.try_call::<()>(&format!("{SERVICE}/{method}"), &request(key, other))
    };

    assert_eq!(call("Prepare", "k8s.io/1/kimg-baked-1", "").unwrap(), Some(()));
    assert_eq!(call("Commit", "k8s.io/2/sha256:other", "k8s.io/1/kimg-baked-1").unwrap(), None);
    assert_eq!(call("Commit", &node.baked(), "k8s.io/1/kimg-baked-1").unwrap(), Some(()));
    assert_eq!(node.stored_folders(), 0);
    assert_eq!([(); 2].map(|()| call("Prepare", "é\n", &node.baked()).unwrap()), [Some(()), None]);
    assert!(call("Prepare", "child", "é\n").unwrap_err().to_string().contains("is not committed"));
    assert!(call("Rebase", "", "").unwrap_err().to_string().contains("not implemented"));
    let listed: Infos = client.call(&format!("{SERVICE}/List"), &()).unwrap();
    assert_eq!(Vec::from_iter(listed.infos.iter().map(|it| (&*it.name, it.kind))), [("é\n", 2)]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each step adds a layer or a container to an earlier image, or removes any snapshot.
    #[test]
    fn cleaning_up_leaves_every_snapshot_its_layers_and_leaves_nothing_else(steps in prop::collection::vec((0..3, 0..99_usize), 1..12)) {
        let node = Node::with_layers(2);
        let store = node.store();
        let mut images = BTreeMap::from([(node.baked(), vec!["1".to_owned(), "0".to_owned()])]);
        let mut containers = BTreeMap::new();
        for (number, (action, choice)) in steps.into_iter().enumerate() {
            let (name, (parent, mut layers)) = (format!("n{number}"), images.clone().into_iter().nth(choice % images.len()).unwrap());
            match action {
                0 => {
                    write_name(&prepare(&store, "extract-1", Some(&parent)), &name);
                    store.commit(&name, "extract-1").unwrap();
                    layers.insert(0, name.clone());
                    images.insert(name, layers);
                }
                1 => {
                    prepare(&store, &name, Some(&parent));
                    containers.insert(name, layers);
                }
                _ => {
                    store.remove(&parent).unwrap();
                    images.retain(|name, _| *name != parent || *name == node.baked());
                }
            }
            store.clean_up().unwrap();
            for (name, layers) in &containers {
                prop_assert_eq!(&lower_names(&store.mount(name).unwrap()), layers);
            }
        }
        store.list().unwrap().iter().for_each(|snapshot| store.remove(&snapshot.name).unwrap());
        store.clean_up().unwrap();
        prop_assert_eq!(node.stored_folders(), 0);
    }
}
