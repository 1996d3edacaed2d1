package notify

import (
	"fmt"
	"strings"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/booking"
)

// EventLayout is sent when the administrator changes how a booked card is split.
const EventLayout Event = "layout"

// Layout says which of a booking's instances are gone, and which of its whole cards have been split.
// With neither, all is as it was booked again.
func Layout(b booking.Booking, gone, split []booking.GPU) Notice {
	var lines []string
	for _, gpu := range gone {
		lines = append(lines, fmt.Sprintf("Booking %d is for %s, which no longer exists.", b.ID, gpu.Phrase()))
	}
	if len(gone) > 0 {
		lines = append(lines, fmt.Sprintf("The administrator has changed how the card is split. Your booking is kept "+
			"in case the instance comes back, and you get no other in its place.\n"+
			"To get another GPU: sessiond release %d; sessiond book", b.ID))
	}
	for _, gpu := range split {
		lines = append(lines, fmt.Sprintf("Booking %d is for %s, which the administrator has split into instances. "+
			"The booking gives you all of them. To see them: sessiond status", b.ID, gpu.Phrase()))
	}
	if lines == nil {
		return about(EventLayout, b.UID, b.ID, "The GPUs of booking %d are back as you booked them.", b.ID)
	}
	return about(EventLayout, b.UID, b.ID, "%s", strings.Join(lines, "\n"))
}
