package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

func shareCommand(name, short string, unshare bool) *cobra.Command {
	request := api.ShareRequest{Unshare: unshare}
	cmd := report(name+" USER...", short, func(ctx context.Context, users []string) (receipt, error) {
		request.Users = users
		answer, err := askWith(ctx, (*api.Client).Share, request)
		return receipt{answer}, err
	}, printReceipt)
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.Flags().Uint64Var((*uint64)(&request.ID), "booking", 0, "the `ID` of the booking, if you have several")
	return cmd
}
