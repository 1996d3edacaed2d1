package slurm

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestSlurmdsOptionsAreReadAsGetoptDoes(t *testing.T) {
	for line, want := range map[string]options{
		"|-D -s --systemd":                     {},
		"SLURM_CONF=/a|":                       {confPath: "/a"},
		"SLURM_CONF=/a|-Dvvf/b":                {confPath: "/b"},
		"|-L -f -n -5 --extra -N -d -Z":        {},
		"|-DN gpu1 -f /b":                      {confPath: "/b", nodeName: "gpu1"},
		"SLURM_CONF=/a|--conf-server ctl:6817": {confPath: configlessPath},
		"|--conf-s=ctl -Z":                     {confPath: configlessPath, dynamic: true},
		"SLURMD_RECONF_CONF_CACHE=/c|":         {confPath: configlessPath},
		"|-Z --conf Gres=gpu:2":                {dynamic: true, dynamicConf: "Gres=gpu:2"},
		"|-FfastZ -D":                          {future: true, feature: "fastZ"},
		"|-vG":                                 {prints: true},
		"|-f":                                  {},
	} {
		env, args, _ := strings.Cut(line, "|")
		if got := parseOptions(strings.Fields(args), []string{env}); got != want {
			t.Errorf("%s: got %+v, want %+v", line, got, want)
		}
	}
}

func TestUnitSaysHowAStoppedSlurmdWouldStart(t *testing.T) {
	const unit, dropIn = "usr/lib/systemd/system/slurmd.service", "etc/systemd/system/slurmd.service.d/a.conf"
	for name, c := range map[string]struct{ file, text, want string }{
		"as it is shipped": {"etc/default/slurmd", "# SLURM_CONF=/no\n#SLURMD_OPTIONS=\"-f /no\"\n", ""},
		"a variable":       {"etc/sysconfig/slurmd", "export SLURM_CONF='/a'\r\n", "/a"},
		"options":          {"etc/default/slurmd", `SLURMD_OPTIONS="-M -f /a"`, "/a"},
		"Environment=":     {dropIn, "[Service]\nEnvironment=\"A=b\" \"SLURM_CONF=/a\" \"C=d\"\n", "/a"},
		"a new command":    {dropIn, "ExecStart=\nExecStart=/opt/sbin/slurmd -D --conf-server ctl\n", configlessPath},
	} {
		root := fstest.MapFS{
			unit:   {Data: []byte("ExecStart=/usr/sbin/slurmd --systemd $SLURMD_OPTIONS\n")},
			c.file: {Data: []byte(c.text)},
		}
		if got := readUnit(root); got.confPath != c.want || !strings.HasSuffix(got.program, "/sbin/slurmd") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheMachinesOwnSlurmdIsChosen(t *testing.T) {
	for _, c := range []struct{ running, inPolicy, own, others string }{
		{"a,,b", "", "", "a,b"}, {"a,host", "", "host", "a"}, {",a", "a", "a", ""}, {"a,b", "", "a", ""},
	} {
		var running processes
		for name := range strings.SplitSeq(c.running, ",") {
			running.slurmds = append(running.slurmds, slurmd{options: options{nodeName: name}})
		}
		own, others := running.choose(c.inPolicy, "host")
		if own.nodeName != c.own || strings.Join(others, ",") != c.others {
			t.Errorf("%+v: got %q and %q", c, own.nodeName, others)
		}
	}
}

func TestSpoolDirIsReadFromTheKernelsSockets(t *testing.T) {
	const table = `Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01   101 /spool dir/gpu_1_7.4294967292
0000000000000000: 00000003 00000000 00000000 0001 03   102 /connected/n_7.4294967292
0000000000000000: 00000002 00000000 00010000 0001 01   103 /run/other.socket
0000000000000000: 00000002 00000000 00010000 0001 01   104 /true/n_8.4294967292
0000000000000000: 00000002 00000000 00010000 0001 01   999 /a-users/n_9.4294967292
0: 2 0 00010000 1 1 104 /forged/n_8.4294967292
`
	got := listeningDirs(table, map[string]bool{"101": true, "102": true, "103": true, "104": true})
	if !slices.Equal(got, []string{"/spool dir"}) {
		t.Errorf("got %q", got)
	}
}
