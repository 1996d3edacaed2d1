package e2e

import "testing"

// The image is a copy of the machine's /etc, with the machine's /run and /proc in it, as imaging tools mount them.
func TestEnableInAnImagesChrootLeavesTheHostAlone(t *testing.T) {
	inLab(t)
	root(t).run(`mkdir /image && mount -t tmpfs none /image && cd /image && cp -a /etc . &&
		mkdir -p usr run proc dev var/lib && ln -s usr/bin usr/sbin usr/lib usr/lib64 . &&
		for dir in usr run proc dev; do mount --rbind /$dir $dir && mount --make-rslave $dir; done`)
	const inImage = "chroot /image "
	host, daemon := root(t).run(etcDigest), mainPID(t, "sessiond")
	enabled := root(t).run(inImage+"sh -c '%s'", etcDigest)

	root(t).run(inImage + "sessiond disable")
	root(t).run("! grep -r sessiond /image/etc/pam.d && ! find /image/etc/systemd | grep sessiond")
	root(t).fails(1, inImage+"sessiond enable", "sessiond enable --image")
	root(t).fails(1, "sessiond enable --image", "this system is running")
	wantText(t, root(t).run(inImage+"sessiond enable --image"), "each node that boots this image")

	wantEqual(t, "the image, beside a machine that enable ran on", root(t).run(inImage+"sh -c '%s'", etcDigest),
		enabled)
	wantEqual(t, "the host's files", root(t).run(etcDigest), host)
	wantEqual(t, "the host's daemon", mainPID(t, "sessiond"), daemon)
	login(t, "bob").isConfined()
}
