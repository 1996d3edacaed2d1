package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpu-sessiond/gpu-sessiond/tests/lab"
)

func TestAlertRulesFireOnMetricsThatTheDaemonGives(t *testing.T) {
	inBareBox(t, lab.Prometheus)
	install(t)
	const rules, textfiles = "/usr/local/share/sessiond/alerts.yml", "/var/lib/prometheus/node-exporter"
	upload(t, "testdata/alerts_test.yml", "/root/alerts_test.yml")
	writeFile(t, "/root/prometheus.yml", example(t, "docs/fleet.md", "Alerts", "yaml"))
	root(t).run(`cp %s /root && promtool check config prometheus.yml | grep 'rules found' &&
		promtool check rules --lint-fatal alerts.yml && promtool test rules alerts_test.yml`, rules)

	// The manual's cron job, without the wait for cron.
	settings, job, _ := strings.Cut(example(t, "docs/fleet.md", "Alerts", "crontab"), "* * * * * root ")
	root(t).run("mkdir -p %s\n%s%s", textfiles, settings, job)
	metrics := root(t).run("promtool check metrics <%s/sessiond.prom && cat %[1]s/sessiond.prom", textfiles)

	text := root(t).run("cat %s", rules)
	selectors := regexp.MustCompile(`(sessiond_\w+)(?:\{(\w+)=~?"([^"]+)"\})?`).FindAllStringSubmatch(text, -1)
	wantEqual(t, "the selectors that were read", len(selectors), strings.Count(text, "sessiond_"))
	for _, selector := range selectors {
		for value := range strings.SplitSeq(selector[3], "|") {
			if name, label := selector[1], selector[2]; label == "" {
				wantText(t, metrics, "\n"+name+" ")
			} else {
				wantText(t, metrics, "\n"+name+"{"+label+`="`+value+`"} `)
			}
		}
	}
	cases := root(t).run("cat alerts_test.yml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(text, -1) {
		wantText(t, cases, `alertname="`+alert[1]+`"`)
	}

	// SessiondNotAnswering relies on this.
	root(t).run("systemctl stop sessiond")
	root(t).fails(1, job)
	wantEqual(t, "the metrics without a daemon", root(t).run("cat %s/sessiond.prom", textfiles), metrics)
}
