#cloud-config
hostname: one
fqdn: one.example.test
manage_etc_hosts: true
timezone: UTC
ntp: {enabled: true, servers: [time.example.test]}
groups: [{admins: [ada]}]
users:
  - default
  - {name: ada, uid: 1200, groups: "sudo, adm", sudo: "ALL=(ALL) NOPASSWD:ALL", shell: /bin/sh, lock_passwd: false, plain_text_passwd: secret-word}
chpasswd: {expire: false, list: "ada:another-word"}
write_files:
  - {path: /etc/motd, content: aGk=, encoding: b64, permissions: "0644", owner: "root:root", append: true, defer: true}
disk_setup: {/dev/vdb: {table_type: gpt, layout: [50, [50, 82]], overwrite: false}}
fs_setup: [{device: /dev/vdb, partition: 1, filesystem: ext4, label: data}]
mounts: [[LABEL=data, /data, ext4, "defaults,nofail", "0", "2"]]
bootcmd: [[echo, hi]]
runcmd: [echo hi]
merge_how: "list(append)+dict(no_replace,recurse_list)+str()"
