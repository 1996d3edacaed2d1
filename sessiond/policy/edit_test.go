package policy

import "testing"

func TestSetKeepsTheRestOfTheFile(t *testing.T) {
	for text, want := range map[Text]Text{
		"[exempt] # who\r\nusers=[\r\n 'a', # b\r\n] # c\r\n": "[exempt] # who\r\nusers= [\"a\", \"b\"] # c\r\n",
		"[exempt]\n#users = []   # who\n[gpus]\n#users = []\n": "[exempt]\nusers = [\"a\", \"b\"]   # who\n" +
			"[gpus]\n#users = []\n",
		"[gpus]\n[exempt]":                     "[gpus]\n[exempt]\nusers = [\"a\", \"b\"]\n",
		"# mine\nexempt.groups = []\n[gpus]\n": "exempt.users = [\"a\", \"b\"]\n# mine\nexempt.groups = []\n[gpus]\n",
		"exempt . users = []\n":                "exempt . users = [\"a\", \"b\"]\n",
		"exempt = { users = [] }\n":            "",
	} {
		got, err := Set(text, "exempt.users", []string{"a", "b"})
		if (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %q, %v, want %q", text, got, err, want)
		}
	}
	got, err := Set("# mine\n[exempt]\n#mode = \"auto\"", "mode", ModeSlurm)
	if err != nil || got != "mode = \"slurm\"\n# mine\n[exempt]\n#mode = \"auto\"\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
