! One-sided calls through `use mpi`, whose handles are integers.
module noted
  use mpi
  implicit none
  integer :: raised = 0
  integer(MPI_ADDRESS_KIND) :: deleted = 0
contains
  subroutine check(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine note_error(win, code)
    integer :: win, code
    if (win /= MPI_WIN_NULL) raised = code
  end subroutine

  subroutine note_deletion(win, key, value, state, ierror)
    integer :: win, key, ierror
    integer(MPI_ADDRESS_KIND) :: value, state
    if (win /= MPI_WIN_NULL .and. key /= MPI_KEYVAL_INVALID) deleted = value + state
    ierror = MPI_SUCCESS
  end subroutine
end module

program integers
  use noted
  implicit none
  integer :: rank, ranks, next, win, requests(2), received, handler, key, ierror
  integer(MPI_ADDRESS_KIND) :: value, start = 0
  logical :: found
  double precision, volatile :: cells(4), fetched(3), added(3)

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  next = mod(rank + 1, ranks)
  cells = rank
  added = [1d0, 2d0, 3d0]
  call MPI_Win_create(cells, 32_MPI_ADDRESS_KIND, 8, MPI_INFO_NULL, MPI_COMM_WORLD, win, ierror)
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, ierror)
  call check(found .and. value == 32, 'the size attribute')

  call MPI_Win_lock_all(0, win, ierror)
  call MPI_Irecv(received, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, requests(1), ierror)
  call MPI_Rget_accumulate(added, 3, MPI_DOUBLE_PRECISION, fetched, 3, MPI_DOUBLE_PRECISION, next, &
                           start, 3, MPI_DOUBLE_PRECISION, MPI_SUM, win, requests(2), ierror)
  call MPI_Send(rank, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, ierror)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierror)
  call check(all(requests == MPI_REQUEST_NULL), 'mixed requests')
  call check(all(nint(fetched) == next), 'the fetched values')
  call MPI_Put(added, 1, MPI_DOUBLE_PRECISION, next, start + 3, 1, MPI_DOUBLE_PRECISION, win, ierror)
  call MPI_Win_unlock_all(win, ierror)

  call MPI_Win_create_errhandler(note_error, handler, ierror)
  call MPI_Win_set_errhandler(win, handler, ierror)
  call MPI_Win_unlock(0, win, ierror)
  call check(ierror == MPI_ERR_RMA_SYNC .and. raised == ierror, 'the error handler')
  call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, note_deletion, key, start + 100, ierror)
  call MPI_Win_set_attr(win, key, start + 23, ierror)

  call MPI_Win_free(win, ierror)
  call check(win == MPI_WIN_NULL .and. deleted == 123, 'the delete callback')
  call check(all(nint(cells) == [rank + 1, rank + 2, rank + 3, 1]), 'the sums and the put')
  call MPI_Finalize(ierror)
end program
