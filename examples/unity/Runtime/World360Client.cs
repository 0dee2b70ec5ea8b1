using System;
using System.Collections.Generic;
using System.IO;
using System.Net.Sockets;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading;

namespace World360
{
    public sealed class Message
    {
        public string Topic;
        public string Header; // JSON
        public byte[] Payload;
    }

    /// <summary>
    /// Subscribes in a thread of its own, and reconnects until it is disposed. It needs nothing from Unity.
    /// </summary>
    public sealed class World360Client : IDisposable
    {
        const int RetryMilliseconds = 100;
        const int SilenceMilliseconds = 10000; // a publisher sends its status every second
        static readonly Regex IsUnderWay = new Regex("\"(frames|splats_version)\":\\s*[1-9]");

        readonly string host;
        readonly int port;
        readonly string[] topics;
        readonly Action<Message> onMessage;
        readonly Thread thread;
        readonly ManualResetEvent stopped = new ManualResetEvent(false);
        readonly List<ZmtpConnection> connections = new List<ZmtpConnection>();
        volatile string problem;

        /// <summary>Why there is no connection, or null.</summary>
        public string Problem { get { return problem; } }

        /// <param name="onMessage">Called in the client's thread, for these topics and for "status".</param>
        public World360Client(string host, int port, string[] topics, Action<Message> onMessage)
        {
            this.host = host;
            this.port = port;
            this.topics = topics;
            this.onMessage = onMessage;
            thread = new Thread(Run) { IsBackground = true, Name = "world360" };
            thread.Start();
        }

        public void Dispose()
        {
            stopped.Set();
            CloseConnections();
            thread.Join(1000);
        }

        void Run()
        {
            do
            {
                try
                {
                    Listen();
                }
                catch (Exception error) when (IsConnectionFailure(error) || stopped.WaitOne(0))
                {
                    problem = error.Message;
                }
                CloseConnections();
            } while (!stopped.WaitOne(RetryMilliseconds));
        }

        void Listen()
        {
            ZmtpConnection broadcast = Open(port, "SUB");
            foreach (string topic in topics) broadcast.Subscribe(topic);
            broadcast.Subscribe("status");
            problem = null;

            // The first status proves the subscription. If it counts anything already, we are late.
            Message message;
            do onMessage(message = Next(broadcast));
            while (message.Topic != "status");
            if (IsUnderWay.IsMatch(message.Header)) FetchSnapshot();
            while (true) onMessage(Next(broadcast));
        }

        void FetchSnapshot()
        {
            using (ZmtpConnection requests = Open(port + 1, "DEALER"))
            {
                requests.Send("snapshot", "{\"protocol\":1,\"topics\":[\"" + string.Join("\",\"", topics) + "\"]}");
                for (Message message = Next(requests); message.Topic != "done"; message = Next(requests))
                    onMessage(message);
            }
        }

        static Message Next(ZmtpConnection connection)
        {
            List<byte[]> parts;
            do parts = connection.Receive();
            while (parts.Count != 3);
            return new Message
            {
                Topic = Encoding.UTF8.GetString(parts[0]),
                Header = Encoding.UTF8.GetString(parts[1]),
                Payload = parts[2],
            };
        }

        ZmtpConnection Open(int toPort, string socketType)
        {
            var connection = new ZmtpConnection();
            lock (connections) connections.Add(connection);
            if (stopped.WaitOne(0)) throw new ObjectDisposedException(nameof(World360Client));
            connection.Open(host, toPort, socketType, SilenceMilliseconds);
            return connection;
        }

        void CloseConnections()
        {
            lock (connections)
            {
                foreach (ZmtpConnection connection in connections) connection.Dispose();
                connections.Clear();
            }
        }

        static bool IsConnectionFailure(Exception error)
        {
            return error is IOException || error is SocketException || error is InvalidDataException;
        }
    }
}
