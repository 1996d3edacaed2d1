package api

// Where the module has taken over from pam_slurm_adopt, the site's account stack still says who gets in without a job.
// The line in pam_slurm_adopt's place passes every real login. For one that the policy refuses, the module runs that
// stack again with PAM_RUSER set to NoJobCaller, which makes the line fail as pam_slurm_adopt would have.
const (
	AskAccount  = "ask_account"     // the module's option that turns this on
	NoJobCaller = "sessiond:no-job" // no account can have a colon in its name
)
