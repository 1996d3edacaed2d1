package policy

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/gpu-sessiond/gpu-sessiond/etc"
	"github.com/gpu-sessiond/gpu-sessiond/sessiond/when"
)

func load(t *testing.T, text string) (Policy, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("p.toml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load("p.toml")
}

func wantPolicy(t *testing.T, text string, want Policy) {
	t.Helper()
	if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v\nfrom:\n%s", got, err, want, text)
	}
}

func TestEmptyAbsentAndShippedFilesAreTheDefaults(t *testing.T) {
	wantPolicy(t, "", Default())
	wantPolicy(t, etc.Policy, Default())
	if got, err := Load(filepath.Join(t.TempDir(), "absent")); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("absent file: got %+v, %v", got, err)
	}
}

func TestShippedFileAndManualShowEveryKey(t *testing.T) {
	manual, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(etc.Policy, "$1")
	for key := range new(Policy).settings() {
		if !strings.Contains(uncommented, "\n"+key[strings.Index(key, ".")+1:]+" = ") ||
			!strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("%s is missing from etc/policy.toml or docs/policy.md", key)
		}
	}
	wantPolicy(t, uncommented, Default())
}

const everyKey = `mode = "slurm"
log_level = "debug"
enforce = false
notify_command = ["/bin/mail", "-s", ""]
[exempt]
units = ["lab-*.service"]
users = ["ann", "EXAMPLE\\bo"]
groups = [
  "domain admins", # with a space
]
[gpus]
unmanaged = ["3B:00.0"]
allow_control = true
amd = true
[login]
without_job = "deny"
confine_units = ["jupyterhub.service"]
[slurm]
adopt = "on-request"
several_jobs = "deny"
adopt_failure = "deny"
lookup_failure = "deny"
x11 = false
join_container = false
services = ["sshd", "login"]
node_name = "gpu01"
config = "/opt/slurm.conf"
[booking]
default_duration = "90m"
max_duration = 0
horizon = "1 week"
max_gpus = 2
warn_before = ["1h"]
idle_release = "0.5h"
idle_load_release = "2h"
idle_load_percent = 10
queue = "fifo"
overrun = "never"
exclusive_blocks_logins = true
exclusive_cpu_percent = 25
[booking.groups."domain admins"]
max_gpus = 0
[strays]
action = "kill"
containers = "kill"
interval = "1m"
grace = "0"
[services]
"ollama.service" = ["3B:00.0"]
`

func TestEveryKeyIsReadHoweverTheFileWasSaved(t *testing.T) {
	const minute = when.Duration(time.Minute)
	want := Policy{
		Mode: ModeSlurm, LogLevel: LogDebug,
		GPUs:  GPUs{[]string{"3B:00.0"}, true, true},
		Login: Login{Deny, []string{"jupyterhub.service"}},
		Slurm: Slurm{
			OnRequest, Deny, Deny, Deny, false, false, []string{"sshd", "login"}, "gpu01", "/opt/slurm.conf",
		},
		NotifyCommand: []string{"/bin/mail", "-s", ""},
		Booking: Booking{
			90 * minute, 0, 7 * 24 * 60 * minute, 2, []when.Duration{60 * minute}, 30 * minute, 120 * minute, 10, FIFO,
			Never, true, 25, map[string]Override{"domain admins": {MaxGPUs: new(0)}}, nil,
		},
		Strays: Strays{Kill, Kill, minute, 0},
	}
	want.Exempt.Users, want.Exempt.Groups = []string{"ann", `EXAMPLE\bo`}, []string{"domain admins"}
	want.Services = map[string][]string{"ollama.service": {"3B:00.0"}}
	want.Exempt.Units = []string{"lab-*.service"}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everyKey)
	shown, err := want.TOML()
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		everyKey, "\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n"), utf16, strings.TrimSpace(everyKey), shown,
	} {
		wantPolicy(t, text, want)
	}
}

func TestDottedKeysAndInlineTables(t *testing.T) {
	want := Default()
	want.Login.WithoutJob, want.Slurm.X11 = Deny, false
	wantPolicy(t, "login.without_job = 'deny'\nslurm = { x11 = false }", want)
}

func TestMistakesAreNamedWithTheirLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"\n[login]\nwithout_jobs = 'deny'": `p.toml:3: unknown key "login.without_jobs"; ` +
			`did you mean "without_job", under [login]?`,
		"[slurm]\nwithout_job = 'deny'": `p.toml:2: unknown key "slurm.without_job"; ` +
			`did you mean "without_job", under [login]?`,
		"[slurm]\nmode = 'slurm'": `did you mean "mode", above the first section?`,
		"[Exempt]\nusers = []":    `p.toml:1: unknown section "Exempt"; did you mean [exempt]?`,
		"[[exempt]]":              `did you mean [exempt]?`,
		"[login]\r\nwithout_job = 'Denied'\r\n": `p.toml:2: login.without_job: "Denied" ` +
			`is not one of ["confine" "deny"]; did you mean "deny"?`,
		"[login]\nwithout_job = deny":                "p.toml:2: cannot read `without_job = deny`",
		"mode = “slurm”":                             "p.toml:1: cannot read",
		"mode = 'auto'\nmode = 'slurm'":              "p.toml:2: cannot read",
		"mode =\u00a0'slurm'":                        "`mode =<no-break space>'slurm'`",
		"mode = 1":                                   `mode: must be one of ["auto" "slurm" "booking"]`,
		"slurm.x11 = 'false'":                        "slurm.x11: must be true or false, without quotes",
		"exempt.users = 'ann'":                       "exempt.users: must be a list of names in quotes",
		"exempt.users = [1000]":                      "exempt.users: must be a list of names in quotes",
		"exempt.users = ['ann, bo']":                 "put each name in its own quotes",
		"exempt.groups = ['%sudo']":                  `"%sudo" is not a user or group name`,
		"gpus.unmanaged = [0]":                       `"0" is not a GPU's UUID or PCI address`,
		"login.confine_units = ['jupyterhub']":       `such as "jupyterhub.service"`,
		"login.confine_units = ['../x.service']":     "is not a service or a slice",
		"login.confine_units = ['jupyter@.service']": "is a template",
		"login.confine_units = ['slurmd.service']":   "cannot be confined",
		"slurm.services = ['cron']":                  "cron cannot be listed",
		"slurm.config = 'slurm.conf'":                "is not a full path",
		"booking.max_duration = 3":                   "3 has no unit",
		"booking.default_duration = '0'":             `must be at least "1s"`,
		"booking.max_gpus = -1":                      "must be a whole number from 0 to 248",
		"booking.warn_before = '5m'":                 "must be a list",
		"[booking.group.students]":                   "did you mean [booking.groups.students]?",
		"[booking.groups]\nmax_gpus = 1":             "a section that names the user or group",
		"[booking.groups.a]\noverrun = 'never'":      "p.toml:2: booking.groups.a.overrun: only max_gpus",
		"notify_command = 'mail root'":               "a program's full path",
		"exempt.units = ['ollama']":                  `such as "ollama.service"`,
		"a = 1\nb = 2":                               "?\np.toml:2: unknown key",
		strings.Repeat("#", maxFileSize+1):           "over the limit of 256 KiB",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyKey)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("p", []byte(text))
		if err != nil {
			return
		}
		shown, _ := p.TOML()
		if again, err := Parse("p", []byte(shown)); err != nil || !reflect.DeepEqual(again, p) {
			t.Errorf("%+v is shown as %+v, %v", p, again, err)
		}
	})
}
